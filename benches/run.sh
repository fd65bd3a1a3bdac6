#!/usr/bin/env bash
# Runs the benchmarks, with KCL where Java is present: benches/run.sh [SECTION...]
set -euo pipefail
cd "$(dirname "$0")/.."
source localstack/services.sh

cargo bench --bench measure --no-run
# KCL keeps its leases in DynamoDB.
if command -v javac >/dev/null; then start_localstack; fi
cargo bench --quiet --bench measure -- "$@"
