"""Makes a pipeline ready to time with its data on the device, after checking its results."""

from collections.abc import Mapping

from microbench.base.errors import CheckError
from microbench.opencl.executor import Prepared, Session
from perfmodel.compiler.lower import lower
from perfmodel.pipeline.graph import Pipeline
from perfmodel.pipeline.ops import Array
from perfmodel.target import target_for
from perfmodel.workflows.run import case_job

SEED = 0


def prepare_checked(
    session: Session, pipeline: Pipeline, inputs: Mapping[str, Array] = {}
) -> tuple[Prepared, dict[str, Array]]:
    """The prepared plan, and the outputs of its first call."""
    job = case_job(lower(pipeline, target_for(session.info)), SEED, inputs, keep_outputs=True)
    prepared = session.prepare(job.plan, job.data())
    prepared.call()
    try:
        return prepared, job.check(prepared).outputs
    except CheckError as error:
        raise CheckError(f"{pipeline.name}: {error}") from None
