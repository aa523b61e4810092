# shellcheck shell=bash
# Runs daemons among network namespaces, and removes all of it when the script that
# sourced this ends, on Ctrl-C too. The machine named "here" is this one.

dir=$(mktemp -d /dev/shm/eoib-XXXXXX) # sockets, logs and the simulated subnet
bin=$(mktemp -d)                      # /dev/shm may forbid programs
prefix=${dir##*/}
machines=()
pids=()

clean_up() {
	local i machine
	trap '' INT TERM HUP PIPE
	# In reverse, so that the hosts leave before their gateway does.
	for ((i = ${#pids[@]} - 1; i >= 0; i--)); do
		kill "${pids[i]}" 2>/dev/null || true
		wait "${pids[i]}" 2>/dev/null || true
	done
	for machine in "${machines[@]}"; do ip netns delete "$prefix-$machine" || true; done
	rm -rf "$dir" "$bin"
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM
trap 'exit 129' HUP
trap 'exit 141' PIPE

make_machines() {
	local machine
	for machine; do
		machines+=("$machine")
		ip netns add "$prefix-$machine"
		on "$machine" ip link set lo up
	done
}

on() { if [ "$1" = here ]; then "${@:2}"; else ip netns exec "$prefix-$1" "${@:2}"; fi; }

show() {
	echo "$1# ${*:2}"
	on "$@"
}

# start MACHINE NAME COMMAND... runs in the background, out of reach of Ctrl-C.
start() {
	local enter=(ip netns exec "$prefix-$1")
	[ "$1" != here ] || enter=()
	setsid "${enter[@]}" "${@:3}" >"$dir/$2.log" 2>&1 &
	pids+=($!)
}

# daemon MACHINE NAME PROGRAM FLAG...
daemon() {
	echo "$1# $3 run ${*:4}"
	start "$1" "$2" "$3" run "${@:4}" --admin "$dir/$2.sock"
}

# ask NAME PROGRAM COMMAND...
ask() {
	echo "$1# ${*:2}"
	"${@:2}" --admin "$dir/$1.sock"
}

# await MACHINE TEXT COMMAND... waits until the command prints the text.
await() {
	local deadline=$((SECONDS + 60))
	until [[ $(on "$1" "${@:3}" 2>/dev/null) == *"$2"* ]]; do
		if ((SECONDS > deadline || $(jobs -rp | wc -l) < ${#pids[@]})); then
			tail -n 20 "$dir"/*.log >&2
			die "gave up waiting for \"$2\" from ${*:3}; the logs are above"
		fi
		sleep 0.25
	done
}

# serve_iperf MACHINE
serve_iperf() {
	start "$1" iperf3 iperf3 --server
	await "$1" :5201 ss -ltn
}
