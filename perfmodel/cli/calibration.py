"""The commands that get to know a device: devices, sweep and fit."""

from typing import Annotated

from typer import Argument, Option

import perfmodel
from microbench.base.errors import DeviceError, InputError
from perfmodel.cli.options import DeviceOption, Json, Seed, Texts, budget_option, items, sizes_of
from perfmodel.cli.output import emit, fail_for, measuring
from perfmodel.report.calibration import model_document, show_devices, show_model, show_sweep


def devices(as_json: Json = False) -> None:
    """List the OpenCL devices, and test each one."""
    found = perfmodel.devices()
    emit({"devices": found}, as_json, lambda: show_devices(found))
    if not any(device.usable for device in found):
        raise DeviceError(f"No device can be used. Device {found[0].index}: {found[0].problem}")


def sweep(
    output: Annotated[
        str,
        Option(
            "-o", "--output", metavar="RUN.jsonl", help="The samples file to write; with --cluster, a folder."
        ),
    ],
    budget: Annotated[float | None, budget_option("80, or 30 for factors")] = None,
    only: Annotated[
        Texts,
        Option(
            "--only",
            metavar="FAMILY,...",
            help="Of launch, sync, transfer, memory, compute and allocation; or factors, for `explain`.",
        ),
    ] = None,
    counts: Annotated[
        Texts, Option("--counts", metavar="N,...", help="Launch counts, as in 1,10,1e4.")
    ] = None,
    sizes: Annotated[
        Texts, Option("--sizes", metavar="SIZE,...", help="Sizes of kernels' buffers, as in 4KiB,1MiB.")
    ] = None,
    volumes: Annotated[
        Texts, Option("--volumes", metavar="SIZE,...", help="Sizes of copies, as in 4,64MiB.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Add to the samples in the file.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the samples in the file.")] = False,
    cluster: Annotated[
        str | None, Option("--cluster", metavar="ADDRESS", help="Sweep every device of this Dask cluster.")
    ] = None,
    seed: Seed = 0,
    device: DeviceOption = None,
    as_json: Json = False,
) -> None:
    """Time probes on a device, and keep the samples."""
    launches, buffers, copies = (
        sizes_of("--counts", counts),
        sizes_of("--sizes", sizes),
        sizes_of("--volumes", volumes),
    )
    if cluster is not None:
        from perfmodel.cli.fleet import sweep_fleet

        if resume or overwrite or device is not None:
            raise InputError(
                "--cluster sweeps every device into a new file, so it takes no --device, --resume or "
                "--overwrite. Remove them."
            )
        sweep_fleet(
            cluster,
            output,
            budget_s=budget,
            families=items(only),
            json=as_json,
            counts=launches,
            sizes=buffers,
            volumes=copies,
            seed=seed,
        )
        return
    with measuring(f"The finished samples are in {output}. Continue with --resume.") as (
        on_progress,
        on_warning,
    ):
        result = perfmodel.sweep(
            output,
            device=device,
            budget_s=budget,
            only=items(only),
            counts=launches,
            sizes=buffers,
            volumes=copies,
            seed=seed,
            resume=resume,
            overwrite=overwrite,
            on_progress=on_progress,
            on_warning=on_warning,
        )
    emit(result, as_json, lambda: show_sweep(result))
    fail_for([failure for failure in result.failures if failure.kind == "wrong"], "Try another driver.")


def fit(
    samples: Annotated[
        list[str], Argument(metavar="RUN.jsonl...", help="Samples files of one device, or clpeak's output.")
    ],
    output: Annotated[str, Option("-o", "--output", metavar="MODEL.json", help="The model file to write.")],
    device: Annotated[
        str | None,
        Option("--device", metavar="DEVICE", help="In clpeak's output, an index or a part of a name."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit a model to the samples of one or more sweeps."""
    warnings: list[str] = []
    model = perfmodel.fit(samples, output, device=device, on_warning=warnings.append)
    document = model_document(model, output) | {"warnings": warnings}
    emit(document, as_json, lambda: show_model(model, output), warnings)
