# One image for servers and Dask workers.
# Not run: this file has not been built by a container engine. See docs/how-to/production.md.

FROM node:22-slim AS designer
WORKDIR /source/web
COPY web/package.json web/package-lock.json web/.npmrc ./
RUN npm ci
COPY web/ ./
RUN npm run build

FROM python:3.11-slim AS packages
ARG EXTRAS=aws,dask,email,llm,otel,postgres
WORKDIR /source
COPY pyproject.toml hatch_build.py README.md ./
COPY src/ src/
RUN python -m venv /opt/dagy && /opt/dagy/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM python:3.11-slim
RUN useradd --uid 1000 --create-home dagy && install -d -o dagy -g dagy /flows /state
COPY --from=packages /opt/dagy /opt/dagy
# The wheel was built without Node.js, and so without the designer.
COPY --from=designer /source/src/dagy/server/static/ /opt/dagy/lib/python3.11/site-packages/dagy/server/static/
ENV PATH=/opt/dagy/bin:$PATH DAGY_HOME=/state PYTHONUNBUFFERED=1
USER dagy
WORKDIR /flows
EXPOSE 4000
CMD ["dagy", "serve", "/flows", "--host", "0.0.0.0"]
