package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/memcas/memcas/internal/acl"
	"github.com/memcas/memcas/internal/cachefile"
	"github.com/memcas/memcas/internal/certs"
	"github.com/memcas/memcas/internal/daemon"
	"github.com/memcas/memcas/internal/metrics"
	"github.com/memcas/memcas/internal/textfile"
	"github.com/memcas/memcas/internal/users"
	"github.com/memcas/memcas/internal/version"
	"github.com/memcas/memcas/server"
	"github.com/memcas/memcas/store"
)

// drainTimeout is how long a stop waits for clients to read their last replies.
const drainTimeout = 5 * time.Second

// A service is the running server and all that it holds open.
type service struct {
	*options
	metrics metrics.Config

	log   *slog.Logger
	level slog.LevelVar
	st    *store.Store
	srv   *server.Server
	certs *certs.Set

	noDataDir error // why pinned keys have no folder, if they need one

	stop      context.CancelCauseFunc // with context.Canceled if somebody asked for the stop
	stops     chan os.Signal          // the signals that stop the server
	reloaders []reloader              // run on SIGHUP
	closers   []func() error          // run last to first
}

type reloader struct {
	what   string
	reload func() error
}

// serve runs the server until a signal or the shutdown command stops it.
func serve(o *options) error {
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	s := &service{options: o, stop: stop}
	s.log = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: &s.level}))
	s.setVerbosity(o.verbosity)

	// A signal that comes during the start is acted on after it, and one during
	// the stop is dropped, so that neither can lose a saved cache. See also startNode.
	s.stops = make(chan os.Signal, 1)
	hangups := make(chan os.Signal, 1)
	signal.Notify(s.stops, syscall.SIGTERM, syscall.SIGINT, syscall.SIGUSR1)
	signal.Notify(hangups, syscall.SIGHUP)
	signal.Ignore(syscall.SIGPIPE) // a log reader that goes away is no reason to stop

	err := s.start()
	if err == nil {
		err = s.run(ctx, hangups)
	}
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (s *service) start() error {
	// The order matters: secrets may be readable only by root, every file that
	// is made must belong to -u, and no client may come before the cache is loaded.
	for _, step := range []func() error{
		s.readSecrets, s.pinned.readSecrets, s.becomeUser, s.chooseDataDir,
		s.openPinned, s.openStore, s.loadCache, s.startServer,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	if len(s.ignored) > 0 {
		s.log.Info("ignoring flags that only tune memcached", "flags", strings.Join(s.ignored, ","))
	}
	if len(s.strayWords) > 0 {
		s.log.Warn("ignoring arguments that are not flags", "words", strings.Join(s.strayWords, " "))
	}
	s.writePID()
	s.log.Info("ready", "version", version.String(), "pid", os.Getpid(),
		"memory_mib", s.store.MaxBytes/mib, "loops", s.server.Loops, "data_dir", s.pinned.node.Dir)
	if err := daemon.Ready(s.verbosity > 0); err != nil {
		s.log.Warn("could not report the start", "err", err)
	}
	return nil
}

func (s *service) run(ctx context.Context, hangups <-chan os.Signal) error {
	for {
		select {
		case <-hangups:
			s.reload()
		case sig := <-s.stops:
			s.log.Info("stopping", "signal", sig.String())
			return nil
		case <-ctx.Done():
			if err := context.Cause(ctx); !errors.Is(err, context.Canceled) {
				return err
			}
			s.log.Info("stopping at a client's command")
			return nil
		}
	}
}

func (s *service) onClose(closer func() error) { s.closers = append(s.closers, closer) }

func (s *service) setVerbosity(verbosity int) {
	if verbosity > 0 {
		s.level.Set(slog.LevelDebug)
	} else {
		s.level.Set(slog.LevelInfo)
	}
}

func (s *service) reload() {
	for _, r := range s.reloaders {
		if err := r.reload(); err != nil {
			s.log.Error("could not reload the "+r.what+"; keeping the old ones", "err", err)
		} else {
			s.log.Info("reloaded the " + r.what)
		}
	}
}

func (s *service) readSecrets() (err error) {
	if s.usersFile != "" {
		file, err := textfile.Open(s.usersFile, users.Parse)
		if err != nil {
			return blame("-Y", err)
		}
		s.server.Authenticate = func(user, password []byte) bool { return file.Contents().Check(user, password) }
		s.reloaders = append(s.reloaders, reloader{"users", file.Reload})
	}
	if s.login != (credentials{}) {
		s.server.Authenticate = users.Single(s.login.user, s.login.password).Check
		s.log.Info("requiring the login of MEMCACHED_USERNAME and MEMCACHED_PASSWORD")
	}
	if s.aclFile != "" {
		file, err := textfile.Open(s.aclFile, acl.Parse)
		if err != nil {
			return blame("--acl", err)
		}
		s.server.Authorize = func(user string, right server.Right, key []byte) bool {
			return file.Contents().Allows(user, right, key)
		}
		s.reloaders = append(s.reloaders, reloader{"access rules", func() error {
			defer s.st.RecheckGuards()
			return file.Reload()
		}})
	}
	if s.tls.enabled {
		s.certs, err = certs.Open(s.tls.files)
		if err != nil {
			return blame("-Z", err)
		}
		s.server.OnRefreshCerts = s.certs.Reload
		s.reloaders = append(s.reloaders, reloader{"certificates", s.certs.Reload})
	}
	return nil
}

// becomeUser acts on -u. Only root can change its user; for anybody else the
// name need not even exist.
func (s *service) becomeUser() error {
	if s.user == "" || os.Geteuid() != 0 {
		return nil
	}
	user, err := daemon.LookupUser(s.user)
	if err != nil || user.UID == 0 {
		return blame("-u", err)
	}
	s.prepareServiceDataDir(user)
	return blame("-u", user.Become())
}

// flagOfOption words the store's errors for the command line.
var flagOfOption = strings.NewReplacer("store: ", "",
	"MaxBytes", "-m", "MaxValue", "-I", "PinBytes", "--pin-memory", "PinPrefixes", "--pin-prefix")

func (s *service) openStore() (err error) {
	s.store.Logger, s.store.OnFailure = s.log, s.stop
	s.st, err = store.New(s.store)
	if errors.Is(err, store.ErrBadOption) {
		return usageError{errors.New(flagOfOption.Replace(err.Error()))}
	}
	if err != nil {
		return err
	}
	s.onClose(s.st.Close)
	return nil
}

func (s *service) loadCache() error {
	if s.cacheFile == "" {
		return nil
	}
	file, err := cachefile.Open(s.cacheFile, s.log)
	if err != nil {
		return blame("-e", err)
	}
	s.onClose(file.Close)
	if err := file.Load(s.st); err != nil {
		return blame("-e", err)
	}
	// This also runs if the start fails later on, so a busy port loses nothing.
	s.onClose(func() error { return blame("-e: save the cache", file.Save(s.st)) })
	return nil
}

func (s *service) startServer() error {
	wanted := s.server.MaxConns
	descriptors, err := s.fitDescriptors()
	if err != nil {
		return err
	}
	s.server.Logger, s.server.OnVerbosity, s.server.Settings = s.log, s.setVerbosity, s.settings()
	if s.enableShutdown {
		s.server.OnShutdown = func() { s.stop(nil) }
	}
	s.srv = server.New(s.st, s.server)
	s.onClose(s.drain)
	if err := s.listenAll(); err != nil {
		return err
	}
	if s.server.MaxConns < wanted {
		s.log.Warn("lowered -c to fit the limit on open files; raise that with ulimit -n",
			"asked", wanted, "now", s.server.MaxConns, "open_files", descriptors)
	}
	return nil
}

func (s *service) drain() error {
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	err := s.srv.Shutdown(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		s.log.Warn("cut off clients that did not read their replies", "after", drainTimeout)
		return nil
	}
	return err
}

// writePID, like memcached, carries on without the file.
func (s *service) writePID() {
	if s.pidFile == "" {
		return
	}
	if err := daemon.WritePID(s.pidFile); err != nil {
		s.log.Warn("could not write the pid file of -P", "err", err)
		return
	}
	// It goes last, since scripts take its absence to mean that the server has stopped.
	s.closers = slices.Insert(s.closers, 0, func() error {
		daemon.RemovePID(s.pidFile)
		return nil
	})
}

// blame puts the flag at fault in front of err, unless that is nil.
func blame(flag string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", flag, err)
}
