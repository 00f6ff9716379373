# Build it with `make image`, which first makes the limiters in dist/.
ARG BASE=docker.io/library/python:3.12-slim-bookworm

# Apart from the source, so that a builder's cache keeps this stage when only the source changes.
FROM $BASE AS dependencies
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev make
WORKDIR /source
COPY constraints.txt pyproject.toml ./
RUN python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' \
        >requirements.txt \
    && python -m venv /opt/aliquot \
    && /opt/aliquot/bin/pip install --no-cache-dir --constraint constraints.txt --requirement requirements.txt

FROM dependencies AS build
COPY . .
RUN /opt/aliquot/bin/pip install --no-cache-dir --constraint constraints.txt . \
    && install -m 644 "dist/$(uname -m)/libaliquot-limiter.so" /opt/aliquot/

FROM $BASE
COPY --from=build /opt/aliquot /opt/aliquot
ENV PATH=/opt/aliquot/bin:$PATH
USER 65532:65532
ENTRYPOINT ["aliquot"]
