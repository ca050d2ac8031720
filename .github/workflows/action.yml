name: The action

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - name: Start a server
        run: |
          make .venv/.demo
          .venv/bin/assay serve scripted --port 8000 >server.log 2>&1 &
          curl --silent --retry 60 --retry-delay 1 --retry-connrefused http://127.0.0.1:8000/v1/models
      - uses: ./
        with:
          url: http://127.0.0.1:8000
          args: --skip speed --server-log server.log
