// The Oclgrind plugin behind oracle.py. It writes a launch's counts as JSON to the file named by ORACLE_REPORT.
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>
#include <oclgrind/Context.h>
#include <oclgrind/Kernel.h>
#include <oclgrind/KernelInvocation.h>
#include <oclgrind/Memory.h>
#include <oclgrind/Plugin.h>

#include <fstream>

using namespace oclgrind;

namespace {

unsigned lanes(const llvm::Type *type) {
    auto vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
    return vector ? vector->getNumElements() : 1;
}

unsigned flops_of(const llvm::Instruction *instruction) {
    unsigned opcode = instruction->getOpcode(), width = lanes(instruction->getType());
    if (opcode == llvm::Instruction::FAdd || opcode == llvm::Instruction::FSub || opcode == llvm::Instruction::FMul)
        return width;
    auto call = llvm::dyn_cast<llvm::CallInst>(instruction);
    if (!call || !call->getType()->isFPOrFPVectorTy()) return 0;
    auto name = call->getCalledOperand()->stripPointerCasts()->getName();
    for (auto fused : {"llvm.fmuladd.", "llvm.fma.", "_Z3fma", "_Z3mad"})
        if (name.startswith(fused)) return 2 * width;
    return name.startswith("_Z3dot") ? 2 * lanes(call->getArgOperand(0)->getType()) - 1 : 0;
}

class Counter : public Plugin {
    enum { READ = 1, WRITTEN = 2, READ_FIRST = 4 };
    std::map<unsigned, size_t> buffer_of;         // By argument.
    std::map<size_t, std::vector<uint8_t>> marks;  // By buffer, one for each byte.
    uint64_t flops = 0, instructions = 0, errors = 0;

    void touch(const Memory *memory, size_t address, size_t size, int how) {
        if (memory->getAddressSpace() != AddrSpaceGlobal || !memory->isAddressValid(address, size)) return;
        auto found = marks.find(memory->extractBuffer(address));
        if (found == marks.end()) return;
        for (uint8_t *mark = &found->second[memory->extractOffset(address)]; size--; mark++)
            *mark |= how | (how & READ && !(*mark & WRITTEN) ? READ_FIRST : 0);
    }

    size_t marked(size_t buffer, int how) {
        return std::count_if(marks[buffer].begin(), marks[buffer].end(), [=](uint8_t mark) { return mark & how; });
    }

  public:
    using Plugin::Plugin;
    bool isThreadSafe() const override { return false; }
    void log(MessageType type, const char *) override { errors += type == ERROR; }
    void memoryLoad(const Memory *m, const WorkItem *, size_t at, size_t size) override { touch(m, at, size, READ); }
    void memoryLoad(const Memory *m, const WorkGroup *, size_t at, size_t size) override { touch(m, at, size, READ); }
    void memoryStore(const Memory *m, const WorkItem *, size_t at, size_t size, const uint8_t *) override {
        touch(m, at, size, WRITTEN);
    }
    void memoryStore(const Memory *m, const WorkGroup *, size_t at, size_t size, const uint8_t *) override {
        touch(m, at, size, WRITTEN);
    }
    void memoryAtomicLoad(const Memory *m, const WorkItem *, AtomicOp, size_t at, size_t size) override {
        touch(m, at, size, READ | WRITTEN);
    }
    void instructionExecuted(const WorkItem *, const llvm::Instruction *instruction, const TypedValue &) override {
        instructions++;
        flops += flops_of(instruction);
    }

    void kernelBegin(const KernelInvocation *invocation) override {
        const Kernel *kernel = invocation->getKernel();
        const Memory *memory = m_context->getGlobalMemory();
        for (auto value = kernel->values_begin(); value != kernel->values_end(); ++value) {
            auto argument = llvm::dyn_cast<llvm::Argument>(value->first);
            if (!argument || !argument->getType()->isPointerTy()) continue;
            unsigned space = argument->getType()->getPointerAddressSpace();
            if ((space != AddrSpaceGlobal && space != AddrSpaceConstant) || !value->second.getPointer()) continue;
            size_t address = value->second.getPointer();
            buffer_of[argument->getArgNo()] = memory->extractBuffer(address);
            marks[memory->extractBuffer(address)].resize(memory->getBuffer(address)->size);
        }
    }

    void kernelEnd(const KernelInvocation *) override {
        size_t bytes = 0;
        for (auto &[buffer, _] : marks) bytes += marked(buffer, READ) + marked(buffer, WRITTEN);
        std::ofstream out(getenv("ORACLE_REPORT"));
        out << "{\"flops\":" << flops << ",\"bytes\":" << bytes << ",\"instructions\":" << instructions
            << ",\"errors\":" << errors;
        for (auto [key, how] : {std::pair{"written", WRITTEN}, {"read_first", READ_FIRST}}) {
            out << ",\"" << key << "\":[";
            int count = 0;
            for (auto [index, buffer] : buffer_of)
                if (marked(buffer, how)) out << (count++ ? "," : "") << index;
            out << "]";
        }
        out << "}";
    }
};

// Appends `["f4", offset]` and the like for each scalar in a type.
void flatten(const llvm::DataLayout &layout, llvm::Type *type, size_t offset, char integer, std::string &out) {
    if (auto record = llvm::dyn_cast<llvm::StructType>(type)) {
        for (unsigned i = 0; i < record->getNumElements(); i++)
            flatten(layout, record->getElementType(i), offset + layout.getStructLayout(record)->getElementOffset(i), 'i', out);
    } else if (type->isArrayTy() || type->isVectorTy()) {
        llvm::Type *item = type->getContainedType(0);
        for (size_t i = 0; i < (type->isArrayTy() ? type->getArrayNumElements() : lanes(type)); i++)
            flatten(layout, item, offset + i * layout.getTypeAllocSize(item), integer, out);
    } else {
        out += std::string(out.empty() ? "[\"" : ",[\"") + (type->isFloatingPointTy() ? 'f' : integer) +
               std::to_string(layout.getTypeAllocSize(type)) + "\"," + std::to_string(offset) + "]";
    }
}

std::unique_ptr<Counter> counter;

}  // namespace

extern "C" bool initializePlugins(Context *context) {
    counter = std::make_unique<Counter>(context);
    context->registerPlugin(counter.get());
    return true;
}

extern "C" void releasePlugins(Context *context) { context->unregisterPlugin(counter.get()); }

// The layout of each argument of a kernel, or of what it points to, as JSON. OpenCL itself only names the typedef.
extern "C" const char *signature(const char *bitcode, size_t size, const char *entry) {
    static std::string json;
    llvm::LLVMContext context;
    auto module = llvm::cantFail(llvm::parseBitcodeFile({{bitcode, size}, entry}, context));
    const llvm::Function *kernel = module->getFunction(entry);
    json = "[";
    for (const llvm::Argument &argument : kernel->args()) {
        llvm::Type *type = argument.getType();
        bool pointer = type->isPointerTy() && !argument.hasByValAttr();
        if (type->isPointerTy()) type = type->getPointerElementType();
        auto &base = kernel->getMetadata("kernel_arg_base_type")->getOperand(argument.getArgNo());
        std::string fields;
        flatten(module->getDataLayout(), type, 0, llvm::cast<llvm::MDString>(base)->getString()[0] == 'u' ? 'u' : 'i', fields);
        json += std::string(argument.getArgNo() ? "," : "") + "{\"pointer\":" + (pointer ? "true" : "false") +
                ",\"struct\":" + (type->isStructTy() ? "true" : "false") +
                ",\"size\":" + std::to_string(module->getDataLayout().getTypeAllocSize(type)) + ",\"fields\":[" + fields + "]}";
    }
    return (json += "]").c_str();
}
