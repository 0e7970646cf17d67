"""A `worker_process_setup_hook` that gives each of Ray's workers the pretend GPU."""

from functools import wraps


def install():
    from tests.gpu import pretend_cuda

    pretend_cuda.install()  # before the models are imported
    from orchestrator.scheduling import jobs
    from sgg.runtime import gpus

    def on_the_device(function):
        @wraps(function)
        def call(*args, **kwargs):
            with pretend_cuda.in_this_thread():
                return function(*args, **kwargs)

        return call

    jobs._run, gpus.gpu_fault = on_the_device(jobs._run), on_the_device(gpus.gpu_fault)
