# From the root of the repository: docker build --file docker/Dockerfile --tag headrace .
ARG BASE=python:3.11-slim-bookworm
FROM ${BASE}

ARG EXTRAS=kafka,pulsar,nats,postgres,parquet,avro,protobuf,metrics
COPY . /tmp/source
RUN python -m venv /opt/headrace \
 && /opt/headrace/bin/pip install --no-cache-dir --constraint /tmp/source/constraints.txt "/tmp/source[${EXTRAS}]" \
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
