# One image for the webserver, the daemon, the code location and the runs. Build it in your project's folder:
#   pip wheel --no-deps --wheel-dir dist PATH_OR_GIT_URL_OF_BENCH_ASSETS
#   docker build -f PATH_TO/deploy/Dockerfile -t REGISTRY/bench:TAG .
FROM python:3.12-slim

COPY --from=alpine/helm:3.19.0 /usr/bin/helm /usr/local/bin/helm
RUN apt-get update && apt-get install -y --no-install-recommends git openssh-client && rm -rf /var/lib/apt/lists/*
RUN --mount=source=dist,target=/dist pip install --no-cache-dir "$(echo /dist/bench_assets-*.whl)[hosted]"

RUN useradd --uid 1000 --create-home bench && install -d -o bench /project /opt/dagster/dagster_home
COPY --chown=bench . /project
USER 1000
# Not in /project, where a jobs.py of yours would hide our package.
WORKDIR /home/bench
ENV BENCH_PROJECT=/project BENCH_HOSTED=1 DAGSTER_HOME=/opt/dagster/dagster_home
RUN rm -rf /project/dist && bench validate
