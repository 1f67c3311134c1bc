# docker build -t memcas .
# docker run -p 127.0.0.1:11211:11211 -v memcas:/data memcas -m 1024

FROM --platform=$BUILDPLATFORM golang:1.26 AS build
ARG TARGETOS TARGETARCH
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags=-s -o /out/bin/ ./cmd/...
# Deployments that were written for memcached's image run it by that name.
RUN ln -s memcas /out/bin/memcached && mkdir /out/data

FROM scratch
COPY --from=build /out/bin /usr/local/bin
COPY --from=build --chown=11211:11211 /out/data /data
# These are defaults and not arguments, so they hold whatever arguments are given.
ENV MEMCAS_LISTEN=*
ENV STATE_DIRECTORY=/data
ENV PATH=/usr/local/bin
USER 11211:11211
VOLUME /data
EXPOSE 11211
ENTRYPOINT ["memcas"]
