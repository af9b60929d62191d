# From the repository's root: docker build -f deploy/Dockerfile -t mapae .
FROM python:3.12-slim AS build
RUN pip install --no-cache-dir uv
ENV UV_PROJECT_ENVIRONMENT=/opt/mapae UV_PYTHON_DOWNLOADS=never UV_COMPILE_BYTECODE=1
WORKDIR /source
COPY . .
RUN uv sync --locked --no-cache --no-editable --no-default-groups \
    --extra postgres --extra temporal --extra a2a --extra otel

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home mapae && install -d -o mapae -m 700 /data /data-keys
COPY --from=build /opt/mapae /opt/mapae
ENV PATH=/opt/mapae/bin:$PATH
USER 10001
WORKDIR /project
EXPOSE 8080
ENTRYPOINT ["mapae"]
CMD ["serve", "--host", "0.0.0.0"]
