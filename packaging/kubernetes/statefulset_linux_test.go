package kubernetes

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/memcas/memcas/internal/testbed"
)

// A statefulSet does for the manifest what Kubernetes would.
type statefulSet struct {
	*sandbox
	manifest
	spec  corev1.Container
	pods  []container
	count int // what the counter should hold
}

func (s *statefulSet) podName(i int) string { return fmt.Sprint(s.set.Name, "-", i) }

// makeSecret follows docs/deployment.md, and gives the files the mode and group of the manifest.
func (s *statefulSet) makeSecret() {
	dir, pod := filepath.Join(s.dir, "secret"), s.set.Spec.Template.Spec
	args := []string{"cluster", "certs", "--dir", dir}
	for i := range s.pods {
		args = append(args, s.podName(i)+"."+s.set.Spec.ServiceName)
	}
	files := testbed.Run(s.t, exec.Command(filepath.Join(s.dir, "memcasctl"), args...))
	for file := range strings.FieldsSeq(files) {
		must(s.t, os.Chown(file, 0, int(*pod.SecurityContext.FSGroup)))
		must(s.t, os.Chmod(file, os.FileMode(*pod.Volumes[0].Secret.DefaultMode)))
	}
	if user := fmt.Sprint(*pod.SecurityContext.RunAsUser, ":", *pod.SecurityContext.RunAsGroup); user != s.user {
		s.t.Fatalf("the pod runs as %s, and the image as %s", user, s.user)
	}
}

// startPod starts a pod at a new address. Its name does not lead there yet.
func (s *statefulSet) startPod(i int) {
	fields := map[string]string{"metadata.name": s.podName(i), "metadata.namespace": "shop"}
	command := []string{"memcas"}
	for _, arg := range s.spec.Args {
		for _, variable := range s.spec.Env {
			arg = strings.ReplaceAll(arg, "$("+variable.Name+")", fields[variable.ValueFrom.FieldRef.FieldPath])
		}
		command = append(command, arg)
	}
	sources := map[string]string{
		s.set.Spec.VolumeClaimTemplates[0].Name:  s.volume(s.podName(i)),
		s.set.Spec.Template.Spec.Volumes[0].Name: filepath.Join(s.dir, "secret"),
	}
	mounts := map[string]string{}
	for _, mount := range s.spec.VolumeMounts {
		mounts[mount.MountPath] = sources[mount.Name]
	}
	s.pods[i] = s.start(command, mounts)
	testbed.Eventually(s.t, "a live pod", func() bool { return s.passes(i, s.spec.LivenessProbe) })
}

// startAll starts the pods as the manifest's policy says.
func (s *statefulSet) startAll() {
	for i := range s.pods {
		s.startPod(i)
		if s.set.Spec.PodManagementPolicy != appsv1.ParallelPodManagement {
			s.awaitReady(i)
		}
	}
}

func (s *statefulSet) stopPod(i int) {
	if code := s.pods[i].Stop(syscall.SIGTERM); code != 0 {
		s.t.Errorf("%s exited with %d", s.podName(i), code)
	}
}

func (s *statefulSet) passes(i int, probe *corev1.Probe) bool {
	port := containerPort(s.spec, probe.HTTPGet.Port.String())
	client := http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(fmt.Sprint("http://", s.pods[i].ip, ":", port, probe.HTTPGet.Path))
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

// updateDNS publishes the names that the headless service would.
func (s *statefulSet) updateDNS() {
	service, names := s.services[s.set.Spec.ServiceName], map[string]string{}
	for i, pod := range s.pods {
		if pod.Process != nil && !pod.Exited() && (service.Spec.PublishNotReadyAddresses || s.passes(i, s.spec.ReadinessProbe)) {
			names[s.podName(i)+"."+service.Name] = pod.ip
		}
	}
	s.publishNames(names)
}

func (s *statefulSet) awaitReady(pods ...int) {
	s.t.Helper()
	s.updateDNS()
	for _, i := range pods {
		testbed.Eventually(s.t, s.podName(i)+" to be ready", func() bool { return s.passes(i, s.spec.ReadinessProbe) })
	}
}

// increment checks that the pods serve pinned keys, and have lost no write.
func (s *statefulSet) increment(pods ...int) {
	s.t.Helper()
	for _, i := range pods {
		s.count++
		if got := s.ask(s.pods[i], "incr pin:n 1"); got != strconv.Itoa(s.count) {
			s.t.Fatalf("%s gave %q, want %d", s.podName(i), got, s.count)
		}
	}
}

// wantOnlyCache checks a pod without a quorum.
func (s *statefulSet) wantOnlyCache(i int) {
	s.t.Helper()
	testbed.Eventually(s.t, "a pod that is not ready", func() bool { return !s.passes(i, s.spec.ReadinessProbe) })
	if live, got := s.passes(i, s.spec.LivenessProbe), s.ask(s.pods[i], "set page 0 0 1\r\nx"); !live || got != "STORED" {
		s.t.Errorf("without a quorum, %s is live: %v, and a cache write gives %q", s.podName(i), live, got)
	}
}

// withStatefulSet runs test after a first start, at which the names resolve late.
func withStatefulSet(t *testing.T, test func(*statefulSet)) {
	inSandbox(t, func(box *sandbox) {
		m := readManifest(t)
		s := &statefulSet{sandbox: box, manifest: m, spec: m.set.Spec.Template.Spec.Containers[0], pods: make([]container, *m.set.Spec.Replicas)}
		s.makeSecret()
		s.startAll()
		s.wantOnlyCache(0)
		s.awaitReady(0, 1, 2)
		if got := s.ask(s.pods[0], "set pin:n 0 0 1\r\n0"); got != "STORED" {
			t.Fatal(got)
		}
		s.increment(0, 1, 2)
		test(s)
	})
}

func TestRollingRestart(t *testing.T) {
	withStatefulSet(t, func(s *statefulSet) {
		for i := range slices.Backward(s.pods) {
			s.stopPod(i)
			s.increment((i + 1) % 3)
			s.startPod(i)
			s.awaitReady(i)
			s.increment(i)
		}
	})
}

func TestLostVolume(t *testing.T) {
	withStatefulSet(t, func(s *statefulSet) {
		s.pods[0].Kill()
		must(t, os.RemoveAll(s.volume(s.podName(0))))
		s.increment(1)
		s.startPod(0)
		s.awaitReady(0)
		// A rolling restart would now take the next pod, so the new node must have a vote.
		s.stopPod(1)
		s.increment(0, 2)
	})
}

func TestAllPodsRestartAtNewAddresses(t *testing.T) {
	withStatefulSet(t, func(s *statefulSet) {
		s.pods[0].Kill()
		s.pods[1].Kill()
		s.wantOnlyCache(2)
		s.pods[2].Kill()
		s.startAll()
		s.awaitReady(0, 1, 2)
		s.increment(0, 1, 2)

		conn := testbed.Dial(t, s.pods[1].ip+":11211")
		testbed.Eventually(t, "all nodes in the list for clients", func() bool {
			conn.Ask("config get cluster")
			_, nodes, _, _ := conn.RawLine(), conn.RawLine(), conn.RawLine(), conn.RawLine()
			return strings.Count(nodes, ".memcas.shop.svc|11211") == 3
		})
	})
}
