"""Which bytes each command uses, against offsets that are worked out by hand."""

import struct

import pytest

from perfmodel.timeline.timeline import Built, Use

SOURCE = """
kernel void three(global float *a, global float *b, global float *c) {}
kernel void look(read_only image2d_t image, sampler_t sampler) {}
"""
SCRIPT = f"""
program = cl.Program(context, {SOURCE!r}).build()
three, look = program.three, program.look
whole, read, written = (cl.Buffer(context, flags, 4096) for flags in (0, F.READ_ONLY, F.WRITE_ONLY))
part = whole.get_sub_region(1024, 512)
three(queue, (4, 6), (2, 2), part, read, written, global_offset=(8, 0))
cl.enqueue_copy(queue, part, np.zeros(16, "u1"), dst_offset=32)
cl.enqueue_copy(queue, whole, np.zeros(999, "u1"), buffer_origin=(4, 2, 1), host_origin=(0, 0, 0),
                region=(8, 3, 2), buffer_pitches=(64, 640), host_pitches=(8, 24))
mapped, _ = cl.enqueue_map_buffer(queue, part, cl.map_flags.WRITE_INVALIDATE_REGION, 128, 64, "u1")
mapped.base.release(queue)
form = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNORM_INT8)
image = cl.create_image(context, F.READ_ONLY, form, (8, 4))
cl.enqueue_copy(queue, image, np.zeros(24, "u1"), origin=(1, 2), region=(3, 2))
look(queue, (1,), None, image, cl.Sampler(context, True, cl.addressing_mode.REPEAT, cl.filter_mode.LINEAR))
queue.finish()

other = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
big = cl.Buffer(context, F.READ_WRITE, 1 << 20)
for nbytes, changed in (8192, 0), (8192, 5000), (8192, 0), (1 << 20, 0), (1 << 20, -1), (1 << 20, 0):
    data = np.zeros(nbytes, "u1")
    data[changed] = 1
    cl.enqueue_copy(other, big, data)
cl.wait_for_events([cl.enqueue_marker(other) for _ in range(600)])
"""


@pytest.fixture(scope="module")
def timeline(record_script):
    return record_script(SCRIPT)[1]


def test_a_kernel_without_source_may_do_what_its_buffers_flags_allow(timeline):
    launch = timeline.commands[0]
    uses = Use(0, 1024, 512), Use(1, 0, 4096, writes=False), Use(2, 0, 4096, reads=False)
    assert launch.uses == launch.shape.arguments == uses
    assert (launch.shape.global_offset, launch.shape.code, launch.shape.data) == ((8, 0), None, ())


def test_copies_and_maps_use_parts_of_the_parent_and_a_rectangle_its_hull(timeline):
    assert [command.uses for command in timeline.commands[1:5]] == [
        (Use(0, 1024 + 32, 16, reads=False),),
        (Use(0, 4 + 2 * 64 + 640, 8 + 2 * 64 + 640, reads=False),),
        (Use(0, 1024 + 128, 64, reads=False),),
        (Use(0, 1024 + 128, 64, reads=False),),
    ]


def test_an_image_has_its_extent_and_a_sampler_its_number_in_opencl_c(timeline):
    write, launch = timeline.commands[5:7]
    assert write.uses == (Use(3, 4 + 2 * 32, 12 + 32, False, True, (8, 4, 4)),)
    assert launch.shape.arguments == (Use(3, 0, 128, True, False, (8, 4, 4)), struct.pack("P", 1 | 6 | 0x20))


def test_like_bytes_have_one_content(timeline):
    assert [command.content for command in timeline.commands] == [
        None,
        0,
        1,
        None,
        None,
        2,
        None,
        3,
        4,
        3,
        5,
        6,
        5,
    ]


def test_queues_builds_and_long_lists_of_events_are_kept(timeline):
    assert timeline.unordered == (1,)
    assert timeline.built == (Built("source", len(SOURCE), 2),)
    (wait,) = (call for call in timeline.calls if len(call.after) > 1)
    assert [timeline.calls[place].name for place in wait.after] == ["clEnqueueMarkerWithWaitList"] * 600


def test_a_pointer_into_shared_memory_is_a_part_of_it(record_script):
    _, timeline = record_script("""
shared = cl.csvm_empty(context, 256, np.float32)
cl.Program(context, "kernel void k(global float *x) {}").build().k(queue, (1,), None, cl.SVM(shared[64:]))
cl.enqueue_copy(queue, cl.SVM(shared[32:48]), np.zeros(16, np.float32))
queue.finish()
""")
    assert [one.uses for one in timeline.commands] == [(Use(0, 256, 768),), (Use(0, 128, 64, reads=False),)]
