#!/usr/bin/env bash
# Run a command in private network, PID, mount and host-name namespaces, where tests may start Slurm and sshd.
#
# Its only network interface is loopback, and every daemon and job ends with it. Needs root on Debian.
set -euo pipefail
export PATH=$PATH:/usr/sbin:/sbin
private=(unshare --net --pid --uts --mount-proc --fork --kill-child)

missing=()
for pair in slurmctld:slurmctld slurmd:slurmd sbatch:slurm-client slurmdbd:slurmdbd munged:munge ip:iproute2 \
  mariadbd:mariadb-server-core mariadb:mariadb-client-core sshd:openssh-server ssh:openssh-client; do
  command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
[ -x /usr/bin/python3 ] || missing+=(python3)
if ((${#missing[@]})); then
  export DEBIAN_FRONTEND=noninteractive
  install=(apt-get install -y -qq --no-install-recommends "${missing[@]}")
  apt-get update -qq
  "${install[@]}" --download-only >/dev/null
  # The packages would enable and start their services. Here they see no systemd, and what they start ends at once.
  "${private[@]}" bash -ec 'mount -t tmpfs none /run; mount -t tmpfs none /etc/systemd/system; "$@" >/dev/null' - "${install[@]}"
fi

# slurmdbd resolves no address unless there is a second one. This shell stays, to reap the orphans of jobs.
"${private[@]}" bash -ec '
  ip link set lo up
  ip address add 127.0.0.2/8 dev lo
  hostname localhost
  mount -t tmpfs none /run
  mkdir /run/sshd
  BENCH_TEST_NAMESPACES=1 "$@"
  exit' - "$@"
