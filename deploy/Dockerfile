# A GPU worker pool, to run alongside each TaskManager:
#   docker build -f deploy/Dockerfile -t rensou-worker .
#   docker run --gpus all --network host -v /data:/data rensou-worker
# The torch and PyAV wheels bundle CUDA and FFmpeg, so the host needs only the NVIDIA driver and container toolkit.
# Beam requires the same minor version of Python on workers as on the launcher.
ARG PYTHON_VERSION=3.14
FROM python:${PYTHON_VERSION}-slim

# The "video" capability enables NVDEC.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
ENV HF_HOME=/opt/models NUMBA_CACHE_DIR=/tmp/numba

COPY pyproject.toml constraints.txt README.md beam_options.yaml /src/
COPY rensou /src/rensou
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && python -c "from rensou.pipelines.launcher.downloads import fetch_for_offline_use; fetch_for_offline_use([])"

# The launcher moves and deletes the workers' output files, so run with its UID: docker run --user "$(id -u)".
USER 1000
ENTRYPOINT ["python", "-m", "rensou.pipelines.worker_pool"]
