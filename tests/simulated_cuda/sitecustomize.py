"""Put this directory on a Ray node's PYTHONPATH to run its `cuda` work on the CPU.

Each use of `cuda` appends the resources that Ray assigned to it to the file `$CUDA_USE_LOG`.
"""

import json
import os
from dataclasses import replace
from pathlib import Path

import wrapt


def log_cuda_use(activity):
    import ray

    context = ray.get_runtime_context()
    is_worker = context.get_task_id() or context.get_actor_id()
    entry = {
        "activity": activity,
        "actor": context.get_actor_id(),
        "gpu_ids": ray.get_gpu_ids() if is_worker else [],
    }
    with Path(os.environ["CUDA_USE_LOG"]).open("a") as log:
        print(json.dumps(entry), file=log)


@wrapt.when_imported("torch")
def patch_torch(torch):
    torch.cuda.set_device = lambda device: None

    @wrapt.patch_function_wrapper(torch.distributed, "init_process_group")
    def init_with_gloo(init_process_group, _, arguments, options):
        return init_process_group(*arguments, **options | {"backend": "gloo"})


@wrapt.when_imported("contraray.training.job")
def patch_job(module):
    from contraray.config.loading import override

    run = module.Job.run

    def run_on_cpu(job, *arguments):
        if job.config.cluster.device == "cuda":
            log_cuda_use("training")
        run(replace(job, config=override(job.config, {"cluster.device": "cpu"})), *arguments)

    module.Job.run = run_on_cpu


@wrapt.when_imported("contraray.model")
def patch_model(module):
    @wrapt.patch_function_wrapper(module.Model, "__init__")
    def init_on_cpu(init, _, arguments, options):
        towers, settings, *device = arguments
        if device == ["cuda"]:
            log_cuda_use("inference")
        init(towers, settings, "cpu")
