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
# Huawei's libdcmi destroys a vNPU only if it can edit the node's list of them, which it replaces with a new file each
# time. So the chart mounts the folder. It also runs two programs to detect a virtual machine, and must get the same
# answers as on the node.
RUN ln -s /host-etc/vnpu.cfg /host-etc/vnpu.cfg.bak /etc/ \
    && for program in /usr/bin/systemd-detect-virt /usr/sbin/dmidecode; do \
        printf '#!/bin/sh\nexec /usr/sbin/chroot /host %s "$@"\n' $program >$program && chmod 755 $program; \
    done
ENV PATH=/opt/aliquot/bin:$PATH
USER 65532:65532
ENTRYPOINT ["aliquot"]
