#!/usr/bin/env bash
# Runs the tests that need other programs: LocalStack (in Docker if an engine runs, else on this
# host), PostgreSQL, Chromium, promtool, and KCL's libraries for Python and Node.
# It installs what is missing, and stops what it started.
# Arguments go to the test binary: localstack/test.sh services::aws --nocapture
set -euo pipefail
cd "$(dirname "$0")/.."
source localstack/services.sh

need "${CHROMIUM:-chromium}" chromium fonts-dejavu-core
need promtool prometheus
install_libraries
start_localstack
start_postgres
cargo test --all-features --test suite -- --ignored "$@"
