//go:build !linux

package process

import (
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"time"
)

var errNeedsLinux = fmt.Errorf("%w: compare needs Linux, to pin servers to cores and read their CPU time", errors.ErrUnsupported)

// Processor returns the machine's architecture.
func Processor() string { return runtime.GOARCH }

// AllowedCPUs needs Linux.
func AllowedCPUs() ([]int, error) { return nil, errNeedsLinux }

// Confine needs Linux.
func Confine([]int) error { return errNeedsLinux }

func startOn(*exec.Cmd, []int) error { return errNeedsLinux }

// CPUTime needs Linux.
func (*Process) CPUTime() time.Duration { return 0 }

// PeakMiB needs Linux.
func (*Process) PeakMiB() (float64, error) { return 0, errNeedsLinux }
