# With `ca_certs`, this layer goes on the base, below all that the user adds. The base itself downloads
# only Debian's packages, which are signed and come without TLS.
COPY certificates /usr/local/share/ca-certificates/aibox
RUN update-ca-certificates
# For the programs that carry a list of authorities of their own.
ENV NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt \
    SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt \
    REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt \
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt
