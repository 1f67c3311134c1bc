package process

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

// Processor returns the model of this machine's processor, or else its architecture.
func Processor() string {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return runtime.GOARCH
	}
	cpus, err := proc.CPUInfo()
	if err != nil || len(cpus) == 0 || cpus[0].ModelName == "" {
		return runtime.GOARCH
	}
	// A virtual machine often hides the exact name, but the numbers give the generation.
	return fmt.Sprintf("%s (family %s, model %s), %d cores", cpus[0].ModelName, cpus[0].CPUFamily, cpus[0].Model, len(cpus))
}

// AllowedCPUs lists the processors that this process may run on.
func AllowedCPUs() (cpus []int, err error) {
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

// Confine moves all threads of this process, and so all later ones, to cpus.
func Confine(cpus []int) error {
	runtime.GOMAXPROCS(len(cpus))
	threads, err := procfs.AllThreads(os.Getpid())
	if err != nil {
		return err
	}
	for _, thread := range threads {
		err := unix.SchedSetaffinity(thread.PID, cpuSet(cpus))
		if err != nil && !errors.Is(err, unix.ESRCH) { // A thread may have ended.
			return os.NewSyscallError("sched_setaffinity", err)
		}
	}
	return nil
}

// startOn starts cmd on cpus, in a process group of its own. The child inherits the
// processors from the thread that starts it, so it sizes itself for them too.
func startOn(cmd *exec.Cmd, cpus []int) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var own unix.CPUSet
	if err := unix.SchedGetaffinity(0, &own); err != nil {
		return os.NewSyscallError("sched_getaffinity", err)
	}
	if err := unix.SchedSetaffinity(0, cpuSet(cpus)); err != nil {
		return fmt.Errorf("moving to processors %v: %w", cpus, err)
	}
	defer func() { _ = unix.SchedSetaffinity(0, &own) }()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	return cmd.Start()
}

// CPUTime returns the time that the server's threads have run. The figures in
// /proc would be too coarse for short rounds.
func (p *Process) CPUTime() time.Duration {
	// This is the id that clock_getcpuclockid(3) gives.
	const pidShift, schedulerClock = 3, 2
	var t unix.Timespec
	_ = unix.ClockGettime(int32(^p.PID()<<pidShift|schedulerClock), &t) // If the server is gone, the round fails anyway.
	return time.Duration(t.Nano())
}

// PeakMiB returns the most memory that the server has had resident.
func (p *Process) PeakMiB() (float64, error) {
	proc, err := procfs.NewProc(p.PID())
	if err != nil {
		return 0, err
	}
	status, err := proc.NewStatus()
	return float64(status.VmHWM) / (1 << 20), err
}
