package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	surveyInterval = time.Second

	// While a node that has just started cannot serve, it asks more often.
	startingSurveyInterval = 50 * time.Millisecond
	startingPeriod         = 5 * time.Second
)

var errNoReport = errors.New("the node sent no status")

// A survey is the answers of the peers, all asked at the same time.
type survey []probe

// A pastSurvey is a survey that is kept to explain the node's status.
type pastSurvey struct {
	survey
	unhealthyFor time.Duration // how long this node had been unable to serve when it asked
}

// A probe is what one address has answered. Its Report is nil if err is not.
type probe struct {
	addr string
	answer
	err error
}

// trouble says why a probe brought nothing of use.
func (p *probe) trouble() string {
	if p.err != nil {
		return p.err.Error()
	}
	return p.Report.Problem
}

// reportOf returns the report of the process that acts as this node, or nil.
func (s survey) reportOf(id uint64) *report {
	var best *report
	for _, p := range s {
		if p.Report != nil && p.Report.ID == formatID(id) && (best == nil || p.Report.Standing == active) {
			best = p.Report
		}
	}
	return best
}

// reportAt returns the report from an address, or nil.
func (s survey) reportAt(addr string) *report {
	for _, p := range s {
		if p.addr == addr {
			return p.Report
		}
	}
	return nil
}

func (s survey) recognizedBy(id uint64) bool {
	return slices.ContainsFunc(s, func(p probe) bool { return p.Recognized && p.Report.ID == formatID(id) })
}

// probe asks the nodes at some addresses for their reports. If self is given,
// they also say whether they recognize this process.
func (g *group) probe(ctx context.Context, addrs []string, self *report) survey {
	s := make(survey, len(addrs))
	var wg sync.WaitGroup
	for i, addr := range addrs {
		wg.Go(func() {
			conn, a, err := g.dial(ctx, addr, hello{Purpose: forStatus, Caller: self})
			if err == nil {
				_ = conn.Close() // All has been said.
			}
			if err == nil && a.Report == nil {
				a, err = answer{}, errNoReport
			}
			s[i] = probe{addr, a, err}
		})
	}
	wg.Wait()
	return s
}

// otherAddrs returns every address at which there may be another node: those of
// the listed peers, and those at which the members are listed or were last seen.
func (g *group) otherAddrs() []string {
	if g.cfg.Addr == "" {
		return nil
	}
	members := g.members()
	addrs := slices.Concat(g.cfg.Peers, g.links.addrs(members))
	for _, m := range members {
		addrs = append(addrs, m.Addr)
	}
	return slices.DeleteFunc(distinct(addrs), func(addr string) bool { return addr == g.cfg.Addr })
}

// surveyForever asks the peers how they are, and acts on the answers. It uses new
// connections, so it also notices a certificate or a name that has stopped working.
func (g *group) surveyForever() {
	began := time.Now()
	healthyAt := began
	for g.standing() != refused {
		self := g.report()
		if self.Quorum {
			healthyAt = time.Now()
		}
		unhealthyFor := time.Since(healthyAt)
		s := g.probe(g.ctx, g.otherAddrs(), self)
		if g.ctx.Err() != nil {
			return
		}
		g.lastSurvey.Store(&pastSurvey{s, unhealthyFor})
		g.actOn(s)
		pause := surveyInterval
		if g.serving.Load() == nil && time.Since(began) < startingPeriod {
			pause = startingSurveyInterval
		}
		select {
		case <-time.After(pause):
		case <-g.surveyWanted:
		case <-g.ctx.Done():
			return
		}
	}
}

func (g *group) actOn(s survey) {
	g.learnPrefixes(s)
	d := g.driver.Load()
	if d == nil {
		g.form(s)
		return
	}
	g.checkStanding(d, s)
	g.countDisks(s)
	status := d.status()
	g.links.prune(status.Members, status.Leader)
	if g.serving.Load() == nil || status.Problem != nil {
		return
	}
	if status.Leader == g.id() {
		g.reconcile(d, status, s)
	}
	g.dropUnusedPrefixes(d, status.Members, s)
}
