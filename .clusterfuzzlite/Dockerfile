# The default image's Ubuntu has a CMake and an fmt that are too old.
FROM gcr.io/oss-fuzz-base/base-builder:ubuntu-24-04
RUN apt-get update && apt-get install -y --no-install-recommends \
    cmake libboost-dev libcli11-dev libfmt-dev nlohmann-json3-dev zip zlib1g-dev
COPY . $SRC/vmmref
COPY .clusterfuzzlite/build.sh $SRC/
WORKDIR $SRC/vmmref
