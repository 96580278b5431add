# For a CPU: docker build -t nightschool .
# For CUDA:  docker build -t nightschool:cuda --build-arg TORCH_INDEX=https://pypi.org/simple .
FROM python:3.14-slim-trixie AS build
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PATH=/opt/nightschool/bin:$PATH PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY constraints.txt .
RUN python -m venv /opt/nightschool && pip install --constraint constraints.txt --index-url "$TORCH_INDEX" --no-deps torch
COPY . .
RUN pip install --constraint constraints.txt '.[cluster]'

FROM python:3.14-slim-trixie
RUN useradd --uid 10001 --create-home nightschool && install -d -o nightschool -m 700 /data
COPY --from=build /opt/nightschool /opt/nightschool
ENV PATH=/opt/nightschool/bin:$PATH NIGHTSCHOOL_DATA_DIR=/data NIGHTSCHOOL_HOST=0.0.0.0 NIGHTSCHOOL_PORT=8000
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# Like the server, the check ignores a NIGHTSCHOOL_PORT of tcp://..., which Kubernetes and Docker's links set.
HEALTHCHECK --start-period=5m CMD python -c "import http.client as h; port = '$NIGHTSCHOOL_PORT'; c = h.HTTPConnection('127.0.0.1', int(port) if port.isdigit() else 8000); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"
ENTRYPOINT ["nightschool"]
CMD ["serve"]
