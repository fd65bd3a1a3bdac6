#!/usr/bin/env bash
# Passes applications back and forth between the real KCL and kinesis-fanout on one lease table in
# LocalStack, and checks that each turn reads exactly the records that are new. The last two
# are one Python processor, under the real MultiLangDaemon and under `kinesis-fanout kcl`.
# Needs a JDK, pip and npm. An argument picks a part: kcl-interop.sh [library|daemon]
set -euo pipefail
cd "$(dirname "$0")/.."
source localstack/services.sh

if [[ -z ${TEST_PROGRAM:-} ]]; then
    # With the tests, so that it shares their build of the dependencies.
    cargo build --quiet --all-features --bins --tests
fi
program=$(realpath "${TEST_PROGRAM:-${CARGO_TARGET_DIR:-target}/debug/kinesis-fanout}")
start_localstack
export AWS_ENDPOINT_URL=$TEST_ENDPOINT KINESIS_FANOUT_LOG_LEVEL=warn
kcl() { localstack/kcl/run.sh "$TEST_ENDPOINT" "$TEST_ENDPOINT" "$@"; }

# A multi-stream KCL application must be given the epochs that the table's keys have.
adopt_epochs() {
    local stream epoch
    while IFS=: read -r _ stream epoch; do export "EPOCH_$stream=$epoch"; done < <(
        curl -s --noproxy '*' "$TEST_ENDPOINT" -d "{\"TableName\":\"$1\"}" -H 'X-Amz-Target: DynamoDB_20120810.Scan' \
            -H 'Content-Type: application/x-amz-json-1.0' \
            -H 'Authorization: AWS4-HMAC-SHA256 Credential=test/20200101/us-east-1/dynamodb/aws4_request, SignedHeaders=host, Signature=0' |
            grep -oE '0{12}:[a-z]+:[0-9]+'
    )
}

# take_turns APP STREAM[,STREAM] READER...
take_turns() {
    local app=$1 streams=$2 turn=0 reader stream
    shift 2
    # KCL 3 adds an index to a table that lacks it, which LocalStack on the host cannot do.
    JAVA_OPTS=-DtableOnly=true kcl "$streams" "$app" 0
    for reader; do
        turn=$((turn + 1))
        : >"$scratch/$app.put"
        for stream in ${streams//,/ }; do
            seq -f "$stream-$turn-%g" 200 | tee -a "$scratch/$app.put" | "$program" put "$stream" --create --shards 2
        done
        adopt_epochs "$app"
        if [[ $reader == kcl ]]; then
            JAVA_OPTS=-Dprint=true kcl "$streams" "$app" "$(wc -l <"$scratch/$app.put")"
        else
            "$program" consume "$streams" --app "$app" --checkpoints "dynamodb://$app" \
                --from trim-horizon --until-caught-up --format raw
        fi | sort | diff - <(sort "$scratch/$app.put")
        echo "$app, turn $turn: $reader read the $(wc -l <"$scratch/$app.put") new records, each once"
    done
}

stop_runner() { [[ -z ${runner:-} ]] || kill "$runner" 2>/dev/null; }
stops+=(stop_runner)

# share_processor APP RUNNER...
share_processor() {
    local app=$1 folder=$scratch/$1 turn=0 name command deadline
    shift
    mkdir "$folder"
    touch "$folder/put" "$folder/stdout"
    cat >"$folder/app.properties" <<PROPERTIES
executableName = $TEST_PYTHON $PWD/tests/fixtures/processor.py
applicationName = $app
streamName = $app
regionName = us-east-1
AwsCredentialsProvider = EnvironmentVariableCredentialsProvider
initialPositionInStream = TRIM_HORIZON
# By default the daemon takes two minutes to start, and does not wait for the last checkpoints.
shardSyncIntervalMillis = 1000
failoverTimeMillis = 3000
shutdownGraceMillis = 60000
PROPERTIES
    JAVA_OPTS=-DtableOnly=true kcl "$app" "$app" 0
    for name; do
        turn=$((turn + 1))
        seq -f "$turn-%g" 200 | tee -a "$folder/put" | "$program" put "$app" --create --shards 2
        command=("$program" kcl app.properties)
        [[ $name == fanout ]] || command=("$here/kcl/daemon.sh" app.properties "$TEST_ENDPOINT" "$TEST_ENDPOINT")
        (cd "$folder" && exec "${command[@]}") &
        runner=$! deadline=$((SECONDS + 600))
        # This processor checkpoints at every third batch, so the turn's end rests on shutdownRequested.
        until (($(grep -c "^$turn-" "$folder/stdout") >= 200)); do
            kill -0 "$runner"
            ((SECONDS < deadline)) || { echo "$app, turn $turn: $name did not read its records" >&2 && exit 1; }
            sleep 0.2
        done
        stop_runner
        # The JVM reports the signal.
        wait "$runner" || [[ $name == daemon && $? == 143 ]]
        runner=
        cut -d ' ' -f 1 "$folder/stdout" | sort | diff - <(sort "$folder/put")
        echo "$app, turn $turn: under $name the processor got the 200 new records, each once"
    done
}

if [[ ${1:-library} == library ]]; then
    take_turns single-from-kcl a kcl fanout kcl
    take_turns single-from-fanout b fanout kcl fanout
    take_turns multi-from-kcl c,d kcl fanout kcl
    take_turns multi-from-fanout e,f fanout kcl fanout
fi
if [[ ${1:-daemon} == daemon ]]; then
    install_libraries
    share_processor processor-from-daemon daemon fanout daemon
    share_processor processor-from-fanout fanout daemon fanout
fi
