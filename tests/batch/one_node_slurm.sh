#!/bin/bash
# Starts a one-node Slurm and runs ./spec.toml on it as three shards. One is cancelled and
# resubmitted, one gets the warning of its time limit, and one is requeued as pre-emption does.
# test_slurm.py runs this in namespaces of its own, so the daemons see only loopback and end with it.
set -eu
[ $$ = 1 ] || { echo "run this through: pytest -m slow tests/batch/test_slurm.py"; exit 2; }
python=$1
hostname localhost
ip link set lo up
ip address add 127.0.0.2/8 dev lo
mount -t tmpfs none /run
mkdir /run/munge /run/state /run/spool

(umask 077; head -c 128 /dev/urandom >/run/munge/key)
munged --force --key-file=/run/munge/key --socket=/run/munge/socket --pid-file=/run/munge/pid \
    --log-file=/run/munge/log --seed-file=/run/munge/seed
export SLURM_CONF=/run/slurm.conf
cat >$SLURM_CONF <<END
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket=/run/munge/socket,cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
SlurmctldLogFile=$PWD/slurmctld.log
SlurmdLogFile=$PWD/slurmd.log
$(slurmd -C | head -n 1) NodeAddr=127.0.0.1
PartitionName=short Nodes=ALL State=UP
END
slurmctld
slurmd

await() { for _ in $(seq 1800); do eval "$1" && return; sleep 0.1; done; squeue; exit 1; }
saved() { await "compgen -G 'out.h5.parts/part-$1-*.h5' >/dev/null"; }
idle() { await '[ -z "$(squeue --noheader)" ]'; }
jobs=out.h5.slurm/1

export FASTPG_COMMIT_SECONDS=0.2
"$python" -m fastpg slurm spec.toml -o out.h5 --shards 3 --submit -- -p short --time=10 | tee said
array=$(grep -oP 'array as job \K\d+' said)
rm spec.toml rules.py
saved 0; scancel "${array}_0"
saved 1; scancel --batch --signal=USR1 "${array}_1"
saved 2; scontrol requeue "${array}_2"
idle
tail -n 20 $jobs/*.log
[ ! -e out.h5 ]
grep -q '8 of 24 runs are not finished' $jobs/merge.log
for shard in 0 1 2; do grep -q 'fastpg: stopped' $jobs/shard-$shard.log; done
for shard in 1 2; do grep -q 'the shard is done' $jobs/shard-$shard.log; done

bash $jobs/submit.sh 0
idle
grep 'is complete' $jobs/merge.log
