#!/bin/bash
# A one-node Slurm on loopback, for the tests. Run as root, on Debian or Ubuntu.
#
#   bash .ci/slurm.sh install      Slurm, and MPICH for the MPI tests
#   bash .ci/slurm.sh start DIR    then: export SLURM_CONF=DIR/slurm.conf
#   bash .ci/slurm.sh stop DIR
set -euo pipefail

install() {
    type sbatch slurmctld slurmd munged mpirun ip >/dev/null 2>&1 && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        slurmctld slurmd slurm-client munge mpich iproute2
}

# Retries a command for up to a minute.
eventually() {
    for _ in {1..300}; do "$@" && return; sleep 0.2; done
    return 1
}

idle() { [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]]; }
drained() { [[ -z $(squeue --noheader 2>/dev/null) ]]; }
running() { [[ $(ps -o stat=,comm= -p "$2") == [^Z]*"$1" ]]; }
ended() { ! running "$@"; }

start() {
    local node address
    node=$(hostname -s)
    address=$(getent ahostsv4 "$node" | awk 'NR == 1 { print $1 }')
    if [[ $address != 127.* ]]; then
        echo "Slurm listens on the address of $node, which must be loopback, not $address" >&2
        exit 1
    fi
    stop
    mkdir -p "$dir/state" "$dir/spool"
    chmod 755 "$dir"
    (umask 077 && head -c 1024 /dev/urandom >"$dir/munge.key")
    echo CgroupPlugin=cgroup/v1 >"$dir/cgroup.conf"
    cat >"$SLURM_CONF" <<CONF
ClusterName=daskmix
SlurmUser=root
SlurmctldHost=$node($address)
SlurmctldPort=${SLURM_TEST_PORT:=26817}
SlurmdPort=$((SLURM_TEST_PORT + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthType=auth/munge
AuthInfo=socket=$dir/munge.sock
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool
SlurmctldPidFile=$dir/slurmctld.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdPidFile=$dir/slurmd.pid
SlurmdLogFile=$dir/slurmd.log
# No control groups, mail or MPI plugin are needed.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
MpiDefault=none
# Jobs start at once and share a node, which claims more than it may have.
SchedulerParameters=batch_sched_delay=0
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
PropagatePrioProcess=1
ReturnToService=2
KillWait=10
NodeName=$node NodeAddr=$address CPUs=8 RealMemory=16000
PartitionName=test Nodes=$node Default=YES MaxTime=INFINITE State=UP
CONF
    trap stop EXIT
    munged --key-file="$dir/munge.key" --socket="$dir/munge.sock" --seed-file="$dir/munged.seed" \
        --pid-file="$dir/munged.pid" --log-file="$dir/munged.log"
    slurmctld -c
    slurmd
    eventually idle || { tail "$dir"/*.log >&2; exit 1; }
    trap - EXIT
}

stop() {
    local daemon pid
    for daemon in slurmctld slurmd munged; do
        pid=$(cat "$dir/$daemon.pid" 2>/dev/null) && running "$daemon" "$pid" || continue
        if [[ $daemon == slurmctld ]]; then
            scancel --partition=test && eventually drained || true
        fi
        kill "$pid"
        eventually ended "$daemon" "$pid" || kill -KILL "$pid"
    done
}

case "${1:-} $#" in
"install 1") install ;;
"start 2" | "stop 2")
    dir=$(realpath -m "$2")
    export SLURM_CONF=$dir/slurm.conf
    "$1"
    ;;
*) echo "usage: $0 install | start DIR | stop DIR" >&2; exit 2 ;;
esac
