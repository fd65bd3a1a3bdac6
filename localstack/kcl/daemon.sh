#!/usr/bin/env bash
# Runs KCL 3.1.3's MultiLangDaemon: daemon.sh FILE.properties KINESIS_URL DYNAMODB_URL
# It adds the keys that keep the daemon on those endpoints, in a copy beside the file.
set -euo pipefail
# shellcheck source=localstack/kcl/jars.sh
source "$(dirname "$0")/jars.sh"
cat "$1" - >"$1.daemon" <<PROPERTIES

kinesisEndpoint = $2
dynamoDBEndpoint = $3
cloudWatchClient.endpointOverride = $3
metricsLevel = NONE
# Worker metrics would probe the instance metadata address.
disableWorkerMetrics = true
PROPERTIES
run_class software.amazon.kinesis.multilang.MultiLangDaemon "$1.daemon"
