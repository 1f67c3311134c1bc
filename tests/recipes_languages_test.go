package tests

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/memcas/memcas/client"
)

// TestRecipesInFourLanguages runs the code of docs/recipes.md. Each language's
// program has three roles, which write these events to the journal:
//
//   - A buyer reads lines of "BUYER SOURCE TARGET AMOUNT". For each it buys a
//     ticket, makes the transfer, and says "answer BUYER OUTCOME".
//   - A worker says "ship BUYER" for each order that it gets.
//   - A locker takes a lock again and again, and renews it a given number of times.
//     It says "wait KEY", "enter FENCE" and "leave FENCE". If it learns at the end that
//     it had the lock all that time, it says "held FENCE".
func TestRecipesInFourLanguages(t *testing.T) {
	t.Parallel()
	programs := recipePrograms(t)
	// With t.Parallel, these two long parts would start only after all other tests.
	var parts sync.WaitGroup
	for name, part := range map[string]func(*testing.T, *recipeShop){"sale": recipeSale, "long wait": recipeLongWait} {
		parts.Go(func() {
			t.Run(name, func(t *testing.T) { part(t, newRecipeShop(t, programs)) })
		})
	}
	parts.Wait()
}

const (
	recipeTickets        = 500
	recipeAccounts       = 4
	recipeCredit         = 100 // in each account, at the start
	recipeBuyersPerRound = 35  // in each language, so that the last round sells out
)

// recipeSale has one round for each language. In the middle of each, a node and that
// language's processes are killed. The node stays down until the round is over.
func recipeSale(t *testing.T, s *recipeShop) {
	ctx, c := t.Context(), s.cluster.client()
	commandMust(t, c.Stock("tickets").Create(ctx, recipeTickets))
	for i := range recipeAccounts {
		commandMust(t, c.Stock(fmt.Sprint("account/", i)).Create(ctx, recipeCredit))
	}
	var buyers []*recipeProcess
	for _, language := range recipeLanguages {
		buyers = append(buyers, s.start(language, "buyer"))
		s.start(language, "worker")
		s.start(language, "locker", "pin:lock", "0")
	}
	s.awaitEachLanguage("held", 0)

	for round, victim := range recipeLanguages {
		leader, followers := s.cluster.roles()
		node := []*clusterNode{leader, followers[0]}[round%2]
		before := len(recipeAnswers(s))
		for _, p := range buyers {
			recipeSendBuyers(t, p, round)
		}
		s.await("the round to begin", func() bool { return len(recipeAnswers(s)) >= before+10 })
		node.Kill()
		for _, p := range s.running {
			if p.language == victim {
				p.Kill()
				s.launch(p)
			}
		}
		recipeSendBuyers(t, buyers[round], round) // Those who got no answer try again, and so do the others.
		held := len(s.events("held"))
		s.await("an answer for each buyer", func() bool { return len(recipeAnswers(s)) == before+len(buyers)*recipeBuyersPerRound })
		s.awaitEachLanguage("held", held)
		recipeCheckSale(t, s, c)
		s.cluster.start(node, 0)
		s.cluster.waitServing(node)
	}

	s.await("the last order", func() bool {
		waiting, err := c.Queue("orders", 1, time.Minute).Len(ctx)
		return err == nil && waiting == 0
	})
	s.awaitEachLanguage("ship", 0)
	sold, shipped := recipeNumbers(t, c, "pin:buyer/"), recipeNumbers(t, c, "pin:shipped/")
	if len(sold) != recipeTickets || len(shipped) != recipeTickets {
		t.Errorf("%d tickets are sold and %d shipped, want %d", len(sold), len(shipped), recipeTickets)
	}
	for buyer := range sold {
		if shipped[buyer] != 1 {
			t.Errorf("%s has %d orders", buyer, shipped[buyer])
		}
	}
	recipeCheckLock(t, s.events(""))
}

func recipeSendBuyers(t *testing.T, p *recipeProcess, round int) {
	var lines strings.Builder
	for i := range recipeBuyersPerRound {
		fmt.Fprintf(&lines, "%s-%d-%d pin:account/%d pin:account/%d %d\n",
			p.language, round, i, i%recipeAccounts, (i+1+round%3)%recipeAccounts, 1+i)
	}
	_, err := io.WriteString(p.input, lines.String())
	commandMust(t, err)
}

// recipeAnswers returns what each buyer was told, in order.
func recipeAnswers(s *recipeShop) map[string][]string {
	answers := make(map[string][]string)
	for _, e := range s.events("answer") {
		answers[e.subject] = append(answers[e.subject], e.outcome)
	}
	return answers
}

// recipeNumbers reads all keys with a prefix at one moment, and returns them
// without the prefix. An empty value counts as 0.
func recipeNumbers(t *testing.T, c *client.Client, prefix string) map[string]int {
	t.Helper()
	var steps []client.Step
	for key, err := range c.Keys(t.Context(), prefix) {
		commandMust(t, err)
		steps = append(steps, client.GetStep(key.Key))
	}
	results, err := c.Txn(t.Context(), steps...)
	commandMust(t, err)
	numbers := make(map[string]int)
	for _, r := range results {
		numbers[strings.TrimPrefix(r.Key, prefix)], err = strconv.Atoi("0" + string(r.Value))
		commandMust(t, err)
	}
	return numbers
}

// recipeCheckSale compares the totals with each other, and with what the buyers were told.
func recipeCheckSale(t *testing.T, s *recipeShop, c *client.Client) {
	t.Helper()
	answers, sold := recipeAnswers(s), recipeNumbers(t, c, "pin:buyer/")
	left, err := c.Stock("tickets").Left(t.Context())
	commandMust(t, err)
	if len(sold)+int(left) != recipeTickets {
		t.Errorf("%d tickets are sold and %d are left, which is not %d", len(sold), left, recipeTickets)
	}
	for buyer, outcomes := range answers {
		_, hasTicket := sold[buyer]
		if slices.Contains(outcomes, "sold out") == hasTicket || !hasTicket && left > 0 || slices.Contains(outcomes[1:], "bought") {
			t.Errorf("%s was told %q; has a ticket: %v; left: %d", buyer, outcomes, hasTicket, left)
		}
	}
	accounts, sum := slices.Collect(maps.Values(recipeNumbers(t, c, "pin:account/"))), 0
	for _, credit := range accounts {
		sum += credit
	}
	if sum != recipeAccounts*recipeCredit {
		t.Errorf("the accounts have %v, whose sum is not %d", accounts, recipeAccounts*recipeCredit)
	}
	if sent := len(answers); sent == len(recipeLanguages)*recipeBuyersPerRound && slices.Min(accounts) == recipeCredit {
		t.Error("the first round's transfers moved nothing")
	}
}

// recipeCheckLock checks that the holders came one after another, with rising fences.
// It leaves out those that were killed or that learned that they had lost the lock.
func recipeCheckLock(t *testing.T, events []recipeEvent) {
	t.Helper()
	held := make(map[string]bool)
	for _, e := range events {
		if e.kind == "held" {
			held[e.subject] = true
		}
	}
	var inside bool
	var last uint64
	for _, e := range events {
		if e.kind == "held" || !held[e.subject] {
			continue
		}
		fence, err := strconv.ParseUint(e.subject, 10, 64)
		commandMust(t, err)
		if e.kind == "enter" && (inside || fence <= last) {
			t.Errorf("%s entered with the fence %d after %d; that holder was still inside: %v", e.language, fence, last, inside)
		}
		inside, last = e.kind == "enter", fence
	}
}

// recipeLongWait has each language wait for longer than its socket timeout, and then
// keep a lock for longer than its TTL. Then each buys while the old leader runs, but is cut off.
func recipeLongWait(t *testing.T, s *recipeShop) {
	ctx, c := t.Context(), s.cluster.client()
	for _, language := range recipeLanguages {
		commandMust(t, c.Set(ctx, client.Item{Key: "pin:" + language}, client.Forever))
		s.start(language, "locker", "pin:"+language, "5")
	}
	s.awaitEachLanguage("wait", 0)
	time.Sleep(3 * time.Second)
	if early := s.events("enter"); early != nil {
		t.Fatalf("a lock that is held was granted: %v", early)
	}
	for _, language := range recipeLanguages {
		commandMust(t, c.Delete(ctx, "pin:"+language))
	}
	s.awaitEachLanguage("held", 0)

	commandMust(t, c.Stock("tickets").Create(ctx, recipeTickets))
	commandMust(t, c.Stock("account").Create(ctx, recipeCredit))
	leader, _ := s.cluster.roles()
	s.cluster.isolated.Store(leader)
	for _, language := range recipeLanguages {
		_, err := fmt.Fprintf(s.start(language, "buyer").input, "%s pin:account pin:account 1\n", language)
		commandMust(t, err)
	}
	s.awaitEachLanguage("answer", 0)
	for buyer, outcomes := range recipeAnswers(s) {
		if outcomes[0] != "bought" {
			t.Errorf("%s was told %q", buyer, outcomes)
		}
	}
}
