package cluster

import (
	"crypto/tls"
	"fmt"
	"time"

	"github.com/memcas/memcas/internal/peers"
)

const (
	monitorInterval = 250 * time.Millisecond

	// quietStart is how long a new process may take to find its cluster without a warning.
	quietStart = 2 * time.Second

	// A problem is logged when it begins. If its text changes, it is logged again after this long.
	problemRepeat = 5 * time.Second
	warningRepeat = time.Hour

	// A certificate is warned of in the last fifth of its life, but no earlier than this.
	maxExpiryNotice = 14 * 24 * time.Hour
)

// monitor writes changes of the node's status to the log.
func (g *group) monitor() {
	var leader, problem string
	var problemAt, warnedAt time.Time
	for peers.Sleep(g.ctx, monitorInterval) && !g.node.closed.Load() {
		s := g.status()
		if s.Leader != leader && s.Leader != "" && g.cfg.Addr != "" {
			g.log.Info("the cluster has a leader", "leader", g.addrOf(parseID(s.Leader)), "term", s.Term)
		}
		leader = s.Leader
		switch {
		case s.Problem == problem || time.Since(g.started) < quietStart:
		case s.Problem == "":
			g.log.Info("pinned keys are served without a problem again")
			problem = ""
		case problem == "" || time.Since(problemAt) > problemRepeat || g.standing() == refused:
			g.log.Warn("pinned keys need attention", "problem", s.Problem)
			problem, problemAt = s.Problem, time.Now()
		}
		if s.Warning == "" {
			warnedAt = time.Time{}
		} else if time.Since(warnedAt) > warningRepeat {
			g.log.Warn("pinned keys will need attention", "warning", s.Warning)
			warnedAt = time.Now()
		}
	}
}

// credentials are a TLS configuration and the period in which it is valid.
type credentials struct {
	config              *tls.Config // nil without TLS
	notBefore, notAfter time.Time
}

func newCredentials(c *tls.Config) *credentials {
	notBefore, notAfter := peers.Validity(c)
	return &credentials{c, notBefore, notAfter}
}

func (n *Node) tlsConfig() *tls.Config { return n.credentials.Load().config }

// checkCertificate returns when the peer certificate expires, and an error if that is past or near.
func (n *Node) checkCertificate(now time.Time) (expiry time.Time, expired, expiring error) {
	c := n.credentials.Load()
	const remedy = "renew it and send the server SIGHUP"
	switch left := c.notAfter.Sub(now); {
	case c.notAfter.IsZero():
	case left < 0:
		expired = fmt.Errorf("the peer certificate expired at %s; %s", c.notAfter.Format(time.RFC3339), remedy)
	case left < min(c.notAfter.Sub(c.notBefore)/5, maxExpiryNotice):
		expiring = fmt.Errorf("the peer certificate expires at %s; %s", c.notAfter.Format(time.RFC3339), remedy)
	}
	return c.notAfter, expired, expiring
}

// refusedCertificate returns an error if the last survey has met a certificate that does not
// work. The connections that are open go on, so that would otherwise show only at a restart.
func (g *group) refusedCertificate() error {
	for _, p := range g.lastSurvey.Load().survey {
		if peers.IsRefusedCertificate(p.err) {
			return fmt.Errorf("new connections to %s fail over a peer certificate: %w", p.addr, p.err)
		}
	}
	return nil
}
