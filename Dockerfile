# This image has the C compiler, make and perl that librdkafka and OpenSSL are built with.
FROM rust:1.95-trixie AS build
WORKDIR /build
# .dockerignore lists what this copies.
COPY . .
RUN cargo install --locked --profile dist --features vendored-openssl --path . --root dist && strip dist/bin/headgate

# The same Debian release's glibc, libgcc and root certificates, with no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /build/dist/bin/headgate /usr/local/bin/headgate
COPY LICENSE /usr/share/doc/headgate/LICENSE
# By number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
WORKDIR /
ENV HEADGATE_LOG_FORMAT=json
HEALTHCHECK --interval=10s --timeout=10s --start-period=2m CMD ["/usr/local/bin/headgate", "health"]
ENTRYPOINT ["/usr/local/bin/headgate"]
CMD ["run"]
