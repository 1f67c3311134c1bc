package tests

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

func volumeWant(t *testing.T, c *testbed.Conn, request, prefix string) {
	t.Helper()
	if got := c.Ask(request); !strings.HasPrefix(got, prefix) {
		t.Fatalf("%q gave %q, want %q", request, got, prefix)
	}
}

func TestVolumeOf256MiBHoldsAFullDefaultBudget(t *testing.T) {
	t.Parallel()
	s := testbed.Memcas(t, "--data-dir", filepath.Join(testbed.SmallVolume(t, 256), "data"))
	c := testbed.Dial(t, s.Addr)
	const keys, perRound = 7800, 100 // about 62 MiB
	value := strings.Repeat("v", 8200)
	for i := 0; i < 5*keys; i += perRound {
		var requests strings.Builder
		for k := range perRound {
			fmt.Fprintf(&requests, "ms pin:%d %d q\r\n%s\r\n", (i+k)%keys, len(value), value)
		}
		c.Send(requests.String())
		volumeWant(t, c, "mn", "MN") // an error would come before it
	}
	volumeWant(t, upgradeDial(t, s.Restart()), "delete pin:1", "DELETED")
}

func TestVolumeFillsAndEmpties(t *testing.T) {
	t.Parallel()
	volume := testbed.SmallVolume(t, 32)
	dir := filepath.Join(volume, "data")
	s := testbed.Memcas(t, "--data-dir", dir)
	c := testbed.Dial(t, s.Addr)
	for _, key := range []string{"pin:a", "pin:b", "pin:c"} {
		volumeWant(t, c, "set "+key+" 0 0 1\r\nx", "STORED")
	}

	volumeWaitForReserve(t, dir)
	release := testbed.FillVolume(t, volume, 0)
	testbed.Eventually(t, "a write to be refused", func() bool {
		return strings.Contains(c.Ask("set pin:more 0 0 1\r\nx"), "disk is nearly full")
	})
	volumeWant(t, c, "mg pin:a s", "HD s1")
	volumeWant(t, c, "delete pin:a", "DELETED")
	testbed.Run(t, exec.Command(testbed.Command(t, "memcasctl"), "backup", filepath.Join(t.TempDir(), "backup"), "--data-dir", dir))

	c = upgradeDial(t, s.Restart())
	volumeWant(t, c, "mg pin:a", "EN")
	volumeWant(t, c, "delete pin:b", "DELETED")

	release()
	testbed.Eventually(t, "writes to resume", func() bool { return c.Ask("set pin:more 0 0 1\r\nx") == "STORED" })
	volumeWant(t, c, "mg pin:c s", "HD s1")
}

func TestVolumeTooFullToMigrate(t *testing.T) {
	t.Parallel()
	volume := testbed.SmallVolume(t, 4)
	dir := filepath.Join(volume, "data")
	if err := os.CopyFS(dir, os.DirFS(filepath.Join(upgradeSamples, "lone"))); err != nil {
		t.Fatal(err)
	}
	release := testbed.FillVolume(t, volume, 64<<10)
	args := []string{"--data-dir", dir, "--pin-prefix", "lock:"}
	p := testbed.Start(t, testbed.MemcasCmd(t, append(args, "-p", testbed.FreePort(t))...))
	if code := p.Wait(); code == 0 || !strings.Contains(p.Log(), "no space left") || strings.Contains(p.Log(), "damaged") {
		t.Errorf("exit code %d:\n%s", code, p.Log())
	}
	release()
	upgradeWantItems(t, testbed.Memcas(t, args...), true)
}

// The log of these renewals is larger than the volume.
func TestVolumeThatStaysFullKeepsLeasesGoing(t *testing.T) {
	t.Parallel()
	volume := testbed.SmallVolume(t, 40)
	dir := filepath.Join(volume, "data")
	s := testbed.Memcas(t, "--data-dir", dir)
	c := testbed.Dial(t, s.Addr)
	key := "pin:" + strings.Repeat("k", 200)
	volumeWant(t, c, "set "+key+" 0 0 1\r\n0", "STORED")
	volumeWaitForReserve(t, dir)
	release := testbed.FillVolume(t, volume, 0)
	testbed.Eventually(t, "a write to be refused", func() bool { return strings.Contains(c.Ask("set pin:more 0 0 1\r\nx"), "nearly full") })

	renewals := strings.Repeat("touch "+key+" 1000 noreply\r\n", 1000)
	for range 300 {
		c.Send(renewals)
		volumeWant(t, c, "touch "+key+" 1000", "TOUCHED")
	}
	c = upgradeDial(t, s.Restart())
	volumeWant(t, c, "delete "+key, "DELETED")
	release()
	testbed.Eventually(t, "writes to resume", func() bool { return c.Ask("set pin:more 0 0 1\r\nx") == "STORED" })
}

func volumeWaitForReserve(t *testing.T, dir string) {
	t.Helper()
	testbed.Eventually(t, "the reserve", func() bool {
		info, err := os.Stat(filepath.Join(dir, "reserve", "segment2"))
		return err == nil && info.Size() >= 4<<20
	})
}

func TestVolumeTooFullForANewFolderIsUnhealthy(t *testing.T) {
	t.Parallel()
	volume := testbed.SmallVolume(t, 32)
	c := testbed.Dial(t, testbed.Memcas(t, "--data-dir", filepath.Join(volume, "data")).Addr)
	release := testbed.FillVolume(t, volume, 0)
	clusterSays(t, c.Stats()["cluster_problem"], "nearly_full")
	release()
	clusterSays(t, c.Stats()["cluster_quorum"], "1")
}

// A node that is down has no room to offer, so the disk of the first node decides.
func TestVolumeOfANodeThatTheQuorumNeeds(t *testing.T) {
	t.Parallel()
	volume := testbed.SmallVolume(t, 32)
	nodes := volumeCluster(t, volume)
	c := upgradeDial(t, nodes[0])
	volumeWaitForReserve(t, filepath.Join(volume, "data"))
	testbed.FillVolume(t, volume, 2<<20)
	nodes[0].WaitLog("nearly full")
	testbed.Eventually(t, "a write", func() bool { return c.Ask("set pin:a 0 0 1\r\n1") == "STORED" })
	nodes[2].Kill()
	for _, n := range nodes[:2] {
		c = testbed.Dial(t, n.Addr)
		testbed.Eventually(t, "a refusal", func() bool { return strings.Contains(c.Ask("set pin:b 0 0 1\r\nx"), "nearly full") })
	}
	testbed.Eventually(t, "counting", func() bool { return c.Ask("incr pin:a 0") == "1" })
}

// volumeCluster starts three nodes, of which the first has its folder on the volume.
func volumeCluster(t *testing.T, volume string) []*testbed.Server {
	peers := []string{testbed.FreeAddr(t), testbed.FreeAddr(t), testbed.FreeAddr(t)}
	var nodes []*testbed.Server
	for i, dir := range []string{filepath.Join(volume, "data"), t.TempDir(), t.TempDir()} {
		nodes = append(nodes, testbed.Memcas(t, "--data-dir", dir, "--peer-addr", peers[i], "--peers", strings.Join(peers, ",")))
	}
	return nodes
}

func TestVolumeOfOneNodeFills(t *testing.T) {
	t.Parallel()
	volume := testbed.SmallVolume(t, 64)
	nodes := volumeCluster(t, volume)
	upgradeDial(t, nodes[0])
	c := upgradeDial(t, nodes[1])
	release := testbed.FillVolume(t, volume, 0)
	value := strings.Repeat("v", 100_000)
	for i := range 150 { // more than the reserve holds
		testbed.Eventually(t, "the other two nodes to commit", func() bool {
			return c.Ask(fmt.Sprintf("ms pin:%d %d\r\n%s", i, len(value), value)) == "HD"
		})
	}
	nodes[0].WaitLog("no space left")

	release()
	nodes[2].Kill() // now no write commits without the first node
	c = upgradeDial(t, nodes[0])
	testbed.Eventually(t, "the first node to resume", func() bool { return c.Ask("ms pin:0 0\r\n") == "HD" })
	volumeWant(t, c, "mg pin:19 s", "HD s100000")
}
