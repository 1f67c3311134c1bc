//go:build !linux

package bench

import (
	"errors"
	"fmt"
	"os/exec"
	"time"
)

var errNeedsLinux = fmt.Errorf("%w: compare needs Linux, to pin servers to cores and read their CPU time", errors.ErrUnsupported)

func allowedCPUs() ([]int, error)          { return nil, errNeedsLinux }
func confine([]int) error                  { return errNeedsLinux }
func startOn(*exec.Cmd, []int) error       { return errNeedsLinux }
func (*process) cpuTime() time.Duration    { return 0 }
func (*process) peakMiB() (float64, error) { return 0, errNeedsLinux }
