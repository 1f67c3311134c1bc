package tests

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/memcas/memcas/internal/testbed"
)

// Set-ups that were written for memcached.

func commandStartWithEnv(t *testing.T, env []string, args ...string) *testbed.Server {
	t.Helper()
	cmd := commandCmd(t, args...)
	cmd.Env = append(cmd.Env, env...)
	return commandReady(t, cmd)
}

func commandHealth(t *testing.T, s *testbed.Server) (status int, text string) {
	t.Helper()
	reply, err := http.Get("http://" + commandAddrs(s.Process, "serving metrics")[0] + "/healthz")
	commandMust(t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	commandMust(t, err)
	return reply.StatusCode, string(body)
}

func TestSetupLoginFromTheEnvironment(t *testing.T) {
	t.Parallel()
	secret := commandFile(t, filepath.Join(t.TempDir(), "password"), "s3:cret\r\n \r\n")
	users := commandFile(t, filepath.Join(t.TempDir(), "users"), "bob:other\n")
	for _, test := range []struct{ env, flags, right, wrong string }{
		{"MEMCACHED_USERNAME=ann MEMCACHED_PASSWORD=s3:cret", "", "ann s3:cret", "root s3:cret"},
		{"MEMCACHED_PASSWORD=s3:cret", "-S", "root s3:cret", "root other"},
		{"MEMCACHED_USERNAME=ann MEMCACHED_PASSWORD_FILE=" + secret, "/run.sh", "ann s3:cret", "ann " + secret},
		{"MEMCACHED_USERNAME=ann MEMCACHED_PASSWORD=s3:cret", "-Y " + users, "bob other", "ann s3:cret"},
		{"MEMCACHED_EXTRA_FLAGS=-Y" + users, "", "bob other", "bob s3:cret"},
	} {
		s := commandStartWithEnv(t, strings.Fields(test.env), strings.Fields(test.flags)...)
		commandSays(t, testbed.Dial(t, s.Addr), "get k", "CLIENT_ERROR unauthenticated")
		if !commandLogsIn(t, s.Addr, test.right) || commandLogsIn(t, s.Addr, test.wrong) {
			t.Errorf("with %s %s, want %q to log in and not %q", test.env, test.flags, test.right, test.wrong)
		}
		if strings.Contains(s.Log(), "s3:cret") {
			t.Error("the log holds the password")
		}
	}
}

func TestSetupRefusesABrokenEnvironment(t *testing.T) {
	t.Parallel()
	for variable, value := range map[string]string{
		"MEMCACHED_USERNAME":      "ann",
		"MEMCACHED_PASSWORD_FILE": os.DevNull,
		"MEMCACHED_USERNAME_FILE": commandFile(t, filepath.Join(t.TempDir(), "user"), "ann \n"),
		"MEMCACHED_CACHE_SIZE":    "lots",
	} {
		cmd := commandCmd(t)
		cmd.Env = append(cmd.Env, variable+"="+value)
		p := testbed.Start(t, cmd)
		if code := p.Wait(); code != 64 || !strings.Contains(p.Log(), variable) {
			t.Errorf("%s=%s: exit code %d and %q", variable, value, code, p.Log())
		}
	}
}

func TestSetupFlagsFromTheEnvironment(t *testing.T) {
	t.Parallel()
	addr := testbed.FreeAddr(t)
	env := strings.Fields("MEMCAS_LISTEN=* MEMCACHED_CACHE_SIZE=16 MEMCACHED_MAX_CONNECTIONS=50 MEMCACHED_LISTEN_ADDRESS=" + addr)
	env = append(env, "MEMCACHED_CACHE_SIZE_FILE="+commandFile(t, filepath.Join(t.TempDir(), "size"), "32\n"))
	s := commandStartWithEnv(t, env, "-c", "77")
	settings := testbed.Dial(t, addr).Stats("settings")
	if s.Addr != addr || settings["maxbytes"] != "33554432" || settings["maxconns"] != "77" {
		t.Errorf("listening on %s with %v", s.Addr, settings)
	}
}

func TestSetupUserAtThisHost(t *testing.T) {
	t.Parallel()
	host, err := os.Hostname()
	commandMust(t, err)
	users := commandFile(t, filepath.Join(t.TempDir(), "users"), "app@"+host+":one\nweb@not-"+host+":two\n")
	s := commandStartWithEnv(t, []string{"MEMCACHED_SASL_PWDB=" + users}, "-S")
	for login, want := range map[string]bool{
		"app one": true, "app@" + host + " one": true, "app two": false, "web two": false, "web@not-" + host + " two": true,
	} {
		if got := commandLogsIn(t, s.Addr, login); got != want {
			t.Errorf("%q logs in: %v", login, got)
		}
	}
}

func TestSetupStrayWordsGetOneLogLine(t *testing.T) {
	t.Parallel()
	s := commandStart(t, ">>", "/var/log/memcached.log", "2>&1", "-m", "32")
	if got := testbed.Dial(t, s.Addr).Stat("limit_maxbytes"); got != 32<<20 {
		t.Errorf("the flag after the words gave %d", got)
	}
	if strings.Count(s.Log(), `words=">> /var/log/memcached.log 2>&1"`) != 1 {
		t.Errorf("the log is %q", s.Log())
	}
}

func TestSetupHelpNamesMemcachedsVersion(t *testing.T) {
	t.Parallel()
	first, _, _ := strings.Cut(testbed.Run(t, testbed.MemcasCmd(t, "-h")), "\n")
	if !strings.HasSuffix(first, " memcached 1.6.45") {
		t.Errorf("the first line is %q", first)
	}
}

func TestSetupWithoutADataFolderIsUnhealthy(t *testing.T) {
	t.Parallel()
	for flags, want := range map[string]int{"": http.StatusServiceUnavailable, "--in-memory": http.StatusOK} {
		s := commandStartWithEnv(t, []string{"STATE_DIRECTORY="}, strings.Fields(flags+" --metrics-addr 127.0.0.1:0")...)
		status, text := commandHealth(t, s)
		if warned := strings.Contains(s.Log(), "level=WARN"); status != want || warned != (want != http.StatusOK) {
			t.Errorf("with %q, /healthz gives %d %q, and the log is %q", flags, status, text, s.Log())
		}
	}
}
