# One image for devices, edges and the controller.
FROM python:3.15-slim AS base

FROM base AS build
RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# The CPU build comes first, or the dependencies would bring gigabytes of CUDA. Its C++ headers and
# test programs are never used.
COPY constraints.txt ./
RUN pip install --constraint constraints.txt --index-url https://download.pytorch.org/whl/cpu torch \
    && cd /opt/venv/lib/python*/site-packages/torch \
    && rm -rf include test && find bin -type f ! -name torch_shm_manager -delete

# Dependencies have a layer of their own, so that editing the source rebuilds in seconds.
COPY pyproject.toml .
RUN python -c "import tomllib as t; print(*t.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" >requirements.txt \
    && pip install --constraint constraints.txt --requirement requirements.txt

# Remove the large libraries' tests and C sources, and keep bytecode only for what is imported.
RUN cd /opt/venv/lib/python*/site-packages \
    && large="torch scipy sympy pandas sklearn networkx matplotlib fontTools" \
    && find $large \( -name tests -o -name __pycache__ -o -name '*.c' \) -prune -exec rm -rf {} + \
    && python -c "import torch._dynamo, torch.utils.flop_counter, scipy.optimize, \
pandas, matplotlib.figure, matplotlib.backends.backend_svg, matplotlib.backends.backend_agg"

# The checkout may have CRLF line endings, and files that only their owner can read.
FROM build AS package
COPY . .
RUN pip install --no-deps --prefix /opt/splitbed . \
    && tr -d '\r' <deploy/controller.sh >/opt/splitbed/bin/splitbed-controller \
    && chmod +x /opt/splitbed/bin/splitbed-controller \
    && chmod -R a+rX /opt/splitbed

FROM base
# tc gets NET_ADMIN as a file capability, because one added to a container reaches only root.
RUN (command -v tc || (apt-get update && apt-get install -y --no-install-recommends iproute2)) \
    && rm -rf /var/lib/apt/lists/* \
    && setcap cap_net_admin+ep "$(realpath "$(command -v tc)")" \
    && useradd --system --user-group --no-create-home splitbed \
    && install -d -o splitbed -g splitbed -m 2770 /run/splitbed /cache /unfinished
COPY --from=build /opt/venv /opt/venv
COPY --from=package /opt/splitbed /opt/venv
ENV PATH=/opt/venv/bin:$PATH PYTHONSAFEPATH=1 PYTHONUNBUFFERED=1 HOME=/tmp \
    SPLITBED_TOKEN_FILE=/run/splitbed/token GLIBC_TUNABLES=glibc.malloc.tcache_count=0
USER splitbed
CMD ["splitbed", "--help"]
