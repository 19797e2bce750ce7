# From the root of the repository: docker build --file docker/Dockerfile --tag headrace .
ARG BASE=python:3.11-slim-bookworm
ARG RUST=rust:1.95-slim-bookworm

FROM ${RUST} AS kernel
COPY kernel /kernel
WORKDIR /kernel
ENV PYO3_BUILD_EXTENSION_MODULE=1 PYO3_NO_PYTHON=1
# A build without a network names an image that has the library already.
RUN test -f /_native.abi3.so \
 || { cargo rustc --release --lib --crate-type=cdylib && cp target/release/libheadrace_kernel.so /_native.abi3.so; }

FROM ${BASE}

ARG EXTRAS=kafka,pulsar,nats,postgres,parquet,avro,protobuf,metrics
COPY . /tmp/source
COPY --from=kernel /_native.abi3.so /tmp/source/
RUN python -m venv /opt/headrace \
 && HEADRACE_KERNEL=off /opt/headrace/bin/pip install --no-cache-dir --constraint /tmp/source/constraints.txt "/tmp/source[${EXTRAS}]" \
 && install /tmp/source/_native.abi3.so /opt/headrace/lib/python3*/site-packages/headrace_kernel \
 && rm -r /tmp/source \
 && echo 'headrace:x:10001:10001::/data:/bin/false' >>/etc/passwd \
 && install -d -o 10001 -g 10001 /data

ENV PATH=/opt/headrace/bin:${PATH}
# A number, since Kubernetes cannot tell from a name that it is not root.
USER 10001:10001
WORKDIR /data
# With no shell in between, which would keep SIGTERM from starting the drain.
ENTRYPOINT ["headrace"]
CMD ["run"]
