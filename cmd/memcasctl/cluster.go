package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/spf13/pflag"

	"github.com/memcas/memcas/cluster"
	"github.com/memcas/memcas/internal/cli"
)

var clusterCommand = command{
	name: "cluster", args: "status | add ADDR | remove ID|ADDR | recover | certs HOST...", min: 1, max: math.MaxInt,
	summary: "Show or change the members of a cluster, or make their certificates",
	examples: `cluster status --peer 127.0.0.1:7001
cluster add 127.0.0.1:7003 --peer 127.0.0.1:7001      # at a new address; one in place of a lost node joins by itself
cluster remove 127.0.0.1:7003 --peer 127.0.0.1:7001
cluster recover --data-dir /var/lib/memcas            # stopped, and the others lost for good
cluster certs node1 node2 node3 --dir certs           # again later, to renew them`,
	setup: func(f *pflag.FlagSet) action {
		makeCerts := certsAction(f)
		administer := adminAction(f, func(ctx context.Context, s *session, admin cluster.Admin, args []string) error {
			switch verb, named := args[0], len(args) == 2; {
			case len(args) > 2:
			case verb == "status" && !named:
				return clusterStatus(ctx, s, admin)
			case verb == "add" && named:
				return admin.Add(ctx, args[1])
			case verb == "remove" && named:
				return admin.Remove(ctx, args[1])
			case verb == "recover" && !named && admin.Dir != "":
				items, err := cluster.Recover(admin.Dir)
				return s.reportItems("recovered as a lone node with", int(items), err)
			}
			return usageError("want status, add ADDR, remove ID|ADDR, recover with --data-dir, or certs HOST... (see memcasctl cluster --help)")
		})
		return func(ctx context.Context, s *session, args []string) error {
			if args[0] == "certs" {
				return makeCerts(ctx, s, args[1:])
			}
			return administer(ctx, s, args)
		}
	},
}

var backupCommand = command{
	name: "backup", args: "FILE", min: 1, max: 1,
	summary:  "Save the pinned keys in a file",
	examples: "backup pinned.bak --peer 127.0.0.1:7001\nbackup pinned.bak --data-dir ~/.local/state/memcas/11211",
	setup: func(f *pflag.FlagSet) action {
		return adminAction(f, func(ctx context.Context, s *session, admin cluster.Admin, args []string) error {
			items, err := backUp(ctx, admin, args[0])
			if err != nil {
				return err
			}
			return s.print(itemsResult("saved", items))
		})
	},
}

var restoreCommand = command{
	name: "restore", args: "FILE", min: 1, max: 1,
	summary:  "Put back the pinned keys of a backup",
	examples: "restore pinned.bak --peer 127.0.0.1:7001\nrestore pinned.bak --replace --data-dir ~/.local/state/memcas/11211",
	setup: func(f *pflag.FlagSet) action {
		replace := f.Bool("replace", false, "drop the pinned keys that are there, held locks too")
		return adminAction(f, func(ctx context.Context, s *session, admin cluster.Admin, args []string) error {
			file, err := os.Open(args[0])
			if err != nil {
				return usageError("%v", err)
			}
			defer file.Close()
			items, err := admin.Restore(ctx, file, *replace)
			return s.reportItems("restored", items, err)
		})
	},
}

// adminAction declares the flags that say how to reach a node, which is never by its cache port.
func adminAction(f *pflag.FlagSet, run func(context.Context, *session, cluster.Admin, []string) error) action {
	var admin cluster.Admin
	f.StringVar(&admin.Addr, "peer", "", "peer `address` of any node of the cluster; --server is not used")
	f.StringVar(&admin.Dir, "data-dir", "", "`folder` of a lone node, in place of --peer")
	cert := f.String("peer-cert", "", "PEM `file` with a certificate such as the peers have")
	key := f.String("peer-key", "", "`file` with its key, unless that is in the certificate's")
	ca := f.String("peer-ca", "", "`file` with the authority that signs the peers' certificates")
	return func(ctx context.Context, s *session, args []string) (err error) {
		switch {
		case (admin.Addr == "") == (admin.Dir == ""):
			return usageError("give either --peer, or for a lone node --data-dir")
		case *cert+*key+*ca == "":
		case *cert == "" || *ca == "":
			return usageError("TLS needs both --peer-cert and --peer-ca")
		default:
			admin.TLS, err = cluster.LoadTLS(*cert, *key, *ca)
			if err != nil {
				return usageError("%v", err)
			}
		}
		return run(ctx, s, admin, args)
	}
}

func (s *session) reportItems(done string, items int, err error) error {
	if err != nil {
		return err
	}
	return s.printWriteResult(itemsResult(done, items))
}

func itemsResult(done string, items int) (map[string]int, string) {
	return map[string]int{"items": items}, fmt.Sprintf("%s %d pinned keys\n", done, items)
}

// backUp replaces the file at path only by a backup that is whole and on disk.
func backUp(ctx context.Context, admin cluster.Admin, path string) (int, error) {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return 0, usageError("%s is not a regular file", path)
	}
	temp, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.tmp")
	if err != nil {
		return 0, usageError("cannot write %s: %v", path, errors.Unwrap(err))
	}
	defer os.Remove(temp.Name())
	items, err := admin.Backup(ctx, &syncingFile{file: temp})
	if err := errors.Join(err, temp.Sync(), temp.Close()); err != nil {
		return 0, err
	}
	return items, os.Rename(temp.Name(), path)
}

// syncStep is how much of a backup may wait to be synced. One large sync at the
// end would hold up the commits of a server that uses the same disk.
const syncStep = 4 << 20

// A syncingFile syncs after each syncStep.
type syncingFile struct {
	file     *os.File
	unsynced int
}

func (f *syncingFile) Write(p []byte) (int, error) {
	n, err := f.file.Write(p)
	f.unsynced += n
	if err != nil || f.unsynced < syncStep {
		return n, err
	}
	f.unsynced = 0
	return n, f.file.Sync()
}

// clusterStatus exits with "no" unless every node is a voter, up, and without a problem.
func clusterStatus(ctx context.Context, s *session, admin cluster.Admin) error {
	members, err := admin.Members(ctx)
	if err != nil {
		return err
	}
	var verdict error
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "ADDRESS\tID\tROLE\tTERM\tAPPLIED\tLAG\tPROBLEM")
	for _, m := range members {
		status := cmp.Or(m.Status, &cluster.Status{Role: "down", Problem: m.Error})
		problem := status.Problem
		switch {
		case m.ID == "":
			problem = cmp.Or(problem, "it is not a member; add it")
		case !m.Voter:
			problem = cmp.Or(problem, "it has no vote until it has caught up")
		}
		if problem != "" {
			verdict = exitError{code: exitNo}
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%d\t%d\t%d\t%s\n", cli.Display(cmp.Or(m.Addr, "-")), cli.Display(cmp.Or(m.ID, "-")),
			cli.Display(status.Role), status.Term, status.Applied, status.Lag, cli.Display(cmp.Or(problem, status.Warning, "-")))
	}
	return cmp.Or(table.Flush(), s.print(map[string][]cluster.Member{"members": members}, text.String()), verdict)
}
