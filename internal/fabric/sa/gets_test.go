package sa

import (
	"errors"
	"slices"
	"testing"

	"eoib/internal/fabric"
)

func TestGetsStopWhereOnlyJoinsAreAnswered(t *testing.T) {
	lostGet, answered := []status{silence, silence, silence}, []status{0}
	for name, c := range map[string]struct {
		before []status // the answers to earlier Gets
		rounds int      // of a lost Get and an answered join
		stops  bool
	}{
		"a virtual function of mlx4":   {nil, 2, true},
		"one outage":                   {nil, 1, false},
		"outages after an answer":      {answered, 3, false},
		"outages after a refusal, too": {[]status{statusNoRecords}, 3, false},
	} {
		t.Run(name, func(t *testing.T) {
			statuses := slices.Concat(c.before, slices.Repeat(slices.Concat(lostGet, answered), c.rounds), []status{statusInvalid})
			scripted(t, statuses, func(t *testing.T, client *Client, s *script) {
				for range c.before {
					_, _ = client.Verify(t.Context(), group)
				}
				for range c.rounds {
					if _, err := client.Verify(t.Context(), group); !errors.Is(err, errSilent) {
						t.Fatalf("a lost Get: %v", err)
					}
					if _, err := client.Join(t.Context(), group); err != nil {
						t.Fatal(err)
					}
				}
				sent := len(s.sent)
				_, err := client.Verify(t.Context(), group)
				if errors.Is(err, fabric.ErrCannotVerify) != c.stops || errors.Is(err, fabric.ErrNotMember) == c.stops || (len(s.sent) == sent) != c.stops {
					t.Fatalf("%d more requests, and %v", len(s.sent)-sent, err)
				}
				if !c.stops {
					return
				}
				if err := client.Leave(t.Context(), group); err != nil || len(s.sent) != sent+1 {
					t.Errorf("a refused leave took %d requests: %v", len(s.sent)-sent, err)
				}
			})
		})
	}
}
