package bench

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// allowedCPUs lists the processors that this process may run on.
func allowedCPUs() (cpus []int, err error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, os.NewSyscallError("sched_getaffinity", err)
	}
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
}

func cpuSet(cpus []int) *unix.CPUSet {
	set := new(unix.CPUSet)
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return set
}

// confine moves all threads of this process, and so all later ones, to cpus.
func confine(cpus []int) error {
	runtime.GOMAXPROCS(len(cpus))
	threads, err := procfs.AllThreads(os.Getpid())
	for _, thread := range threads {
		if e := unix.SchedSetaffinity(thread.PID, cpuSet(cpus)); e != nil && !errors.Is(e, unix.ESRCH) {
			err = os.NewSyscallError("sched_setaffinity", e)
		}
	}
	return err
}

// startOn starts cmd on cpus, in a process group of its own. The child takes the
// processors from the thread that starts it, so it sizes itself for them too.
func startOn(cmd *exec.Cmd, cpus []int) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var own unix.CPUSet
	if err := errors.Join(unix.SchedGetaffinity(0, &own), unix.SchedSetaffinity(0, cpuSet(cpus))); err != nil {
		return fmt.Errorf("moving to processors %v: %w", cpus, err)
	}
	defer func() { _ = unix.SchedSetaffinity(0, &own) }()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd.Start()
}

// cpuTime returns the time that the server's threads have run. The figures in
// /proc would be too coarse for short rounds.
func (p *process) cpuTime() time.Duration {
	// This is the id that clock_getcpuclockid(3) gives.
	const pidShift, schedulerClock = 3, 2
	var t unix.Timespec
	_ = unix.ClockGettime(int32(^p.cmd.Process.Pid<<pidShift|schedulerClock), &t) // if the server is gone, so is the round
	return time.Duration(t.Nano())
}

// peakMiB returns the most memory that the server has had resident.
func (p *process) peakMiB() (float64, error) {
	proc, err := procfs.NewProc(p.cmd.Process.Pid)
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return float64(status.VmHWM) / mib, err
}
