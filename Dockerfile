FROM python:3.13-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/horolog UV_COMPILE_BYTECODE=1
WORKDIR /source
COPY pyproject.toml uv.lock ./
RUN uv sync --frozen --no-dev --all-extras --no-install-project
COPY . .
RUN uv sync --frozen --no-dev --all-extras --no-editable

FROM python:3.13-slim
RUN useradd --create-home --uid 1000 horolog
COPY --from=build /opt/horolog /opt/horolog
ENV PATH=/opt/horolog/bin:$PATH PYTHONUNBUFFERED=1
USER horolog
WORKDIR /home/horolog
CMD ["horolog", "--help"]
