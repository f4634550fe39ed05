FROM python:3.12.11-slim-bookworm AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM python:3.12.11-slim-bookworm
# The fonts are for reports as PDF.
RUN apt-get update \
    && apt-get install -y --no-install-recommends fontconfig fonts-noto-core fonts-noto-cjk \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home brainloop \
    && install -d -m 700 -o brainloop /data
COPY --from=wheel /wheel /source/constraints.txt /wheel/
RUN pip install --no-cache-dir --constraint /wheel/constraints.txt /wheel/*.whl
USER brainloop
ENV BRAINLOOP_DATA=/data
ENTRYPOINT ["brainloop"]
CMD ["up", "--host", "0.0.0.0"]
