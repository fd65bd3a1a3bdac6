#!/usr/bin/env bash
# Runs KCL 3.1.3: run.sh KINESIS_URL DYNAMODB_URL STREAM[,STREAM] APP RECORDS
# Peer.java lists the options, which go in JAVA_OPTS.
set -euo pipefail
# shellcheck source=localstack/kcl/jars.sh
source "$(dirname "$0")/jars.sh"
if [[ ! $cache/out/Peer.class -nt $here/Peer.java ]]; then
    javac -proc:none -nowarn -cp "$cache/jars/*" -d "$cache/out" "$here/Peer.java"
fi
run_class Peer "$@"
