package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"eoib/internal/testenv"
)

// allowedCPUs returns the CPUs on which a thread may run; 0 is the caller.
func allowedCPUs(thread int) (cpus []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(thread, &set) // a thread that has ended has none
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}

func TestVNICsTakeTheCPUsInTurn(t *testing.T) {
	cpus := allowedCPUs(0)
	if len(cpus) < 2 {
		testenv.Missing(t, "two CPUs")
	}
	c := newCluster(t)
	host := c.applicant("host", "--name", "eoib0", "--name", "eoib1", "--queues", "1", "--cpus", fmt.Sprintf("%d,%d", cpus[0], cpus[1]))
	testenv.Eventually(t, func() error {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", host.PID()))
		check(t, err)
		var pinned []int
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			check(t, err)
			if allowed := allowedCPUs(id); len(allowed) == 1 {
				pinned = append(pinned, allowed[0])
			}
		}
		if !slices.Contains(pinned, cpus[0]) || !slices.Contains(pinned, cpus[1]) {
			return fmt.Errorf("threads are pinned to %v, want %v", pinned, cpus[:2])
		}
		return nil
	})
}
