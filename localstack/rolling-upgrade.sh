#!/usr/bin/env bash
# Upgrades a fleet of the release e375acd to the code in this folder, one worker at a time and under
# load, on one DynamoDB table in LocalStack. Then it rolls back, and kills a worker of each kind.
# The table is large enough that the new workers watch their peers, while the old ones scan.
#
#   TEST_OLD_PROGRAM   a binary of e375acd; by default it is built from the repository's history
#   TEST_PROGRAM       the new binary; by default it is built
#   TEST_ENDPOINT      a LocalStack that runs already; by default one is started
set -euo pipefail
old=${TEST_OLD_PROGRAM:+$(realpath "$TEST_OLD_PROGRAM")}
new=${TEST_PROGRAM:+$(realpath "$TEST_PROGRAM")}
cd "$(dirname "$0")/.."
source localstack/services.sh
shards=48 target=${CARGO_TARGET_DIR:-$PWD/target}

if [[ -z $old ]]; then
    mkdir -p "$target/e375acd"
    git archive e375acd | tar -x -C "$target/e375acd"
    cargo build --quiet --locked --all-features --manifest-path "$target/e375acd/Cargo.toml" --target-dir "$target/e375acd/target"
    old=$target/e375acd/target/debug/kinesis-fanout
fi
if [[ -z $new ]]; then
    # With the tests, so that it shares their build of the dependencies.
    cargo build --quiet --all-features --bins --tests
    new=$target/debug/kinesis-fanout
fi

declare -A running
stop_processes() { kill -KILL "${running[@]}" 2>/dev/null && wait 2>/dev/null; }
stops+=(stop_processes)
fail() {
    tail -n 20 "$scratch"/*.log >&2
    echo "FAILED: $*" >&2
    exit 1
}
# await WHAT COMMAND...
await() {
    local what=$1 deadline=$((SECONDS + 90))
    shift
    until "$@"; do
        ((SECONDS < deadline)) || fail "timed out waiting until $what"
        sleep 0.5
    done
}

[[ -n ${TEST_ENDPOINT:-} ]] || start_localstack
"$new" simulate --port 0 --stream "orders:$shards" >"$scratch/endpoint" 2>"$scratch/simulator.log" &
running[simulator]=$!
await "the simulator listens" test -s "$scratch/endpoint"
AWS_ENDPOINT_URL_KINESIS=$(cat "$scratch/endpoint")
export AWS_ENDPOINT_URL_KINESIS AWS_ENDPOINT_URL_DYNAMODB=$TEST_ENDPOINT
application=(orders --app upgrade --checkpoints "dynamodb://upgrade-$$-$RANDOM")

workers=()
# A worker's name says which binary it runs.
start() {
    local program=${1%-*}
    "${!program}" consume "${application[@]}" --from trim-horizon --format raw --worker-id "$1" \
        >"$scratch/$1.out" 2>"$scratch/$1.log" &
    running[$1]=$!
    workers+=("$1")
}
# stop SIGNAL WORKER
stop() {
    kill "-$1" "${running[$2]}"
    wait "${running[$2]}" 2>/dev/null || [[ $1 == KILL ]] || fail "$2 did not stop cleanly"
    unset "running[$2]"
    mapfile -t workers < <(printf '%s\n' "${workers[@]}" | grep -vx "$2")
}

written=0
put_more() {
    seq $((written + 1)) $((written + 100)) | "$new" put orders --log-level error || fail "cannot put records"
    written=$((written + 100))
}
is_even() {
    local status worker
    put_more
    status=$("$new" status "${application[@]}" 2>/dev/null) || return 1
    for worker in "${workers[@]}"; do
        (($(grep -c " $worker " <<<"$status") == shards / ${#workers[@]})) || return 1
    done
}
delivered() { grep -hx '[0-9]*' "$scratch"/*.out; }
has_all() { cmp -s <(delivered | sort -nu) <(seq "$written"); }
repeats() { echo $(($(delivered | wc -l) - written)); }
settle() {
    await "the shards are shared evenly by ${workers[*]}" is_even
    await "all $written records are out" has_all
    echo "${workers[*]}: $written records, none lost, $(repeats) repeated"
}
# Long enough for the new workers to give up scanning.
rest() { for _ in {1..10}; do put_more && sleep 1; done; }

start old-1
start old-2
start old-3
settle
for number in 1 2 3; do
    start "new-$number"
    settle
    stop TERM "old-$number"
    settle
done
start old-4
settle
(($(repeats) == 0)) || fail "a clean upgrade repeated records"

start old-5
stop TERM new-3
settle
for victim in new-1 old-4 old-5; do
    rest
    stop KILL "$victim"
    settle
done
stop TERM new-2

# To the old release, a new generation is only a counter that has grown.
"$new" reset "${application[@]}" --to trim-horizon --yes >/dev/null
rm "$scratch"/*.out
start old-6
settle
stop TERM old-6
echo "Workers of both kinds shared the table, and took over from each other."
