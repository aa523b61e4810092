package sa

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"eoib/ib"
	"eoib/internal/fabric"
)

// These tests cover what OpenSM on ibsim cannot be made to do on demand.

var group = ib.Group{MGID: ib.MGID{0xFF, 0x12, 15: 1}, MLID: 0xC005, PKey: 0xFFFF, QKey: 0x80000001, MTU: ib.MTU2048, Rate: ib.Rate10G, SL: 3}

// silence in a script means that the request is lost.
const silence status = 0xFFFF

type sent struct {
	to   ib.Route
	key  ib.PKeyIndex
	mask components
}

// script is a wire whose SA answers with the given statuses, and then not at all.
type script struct {
	statuses []status
	needsGRH bool
	smLID    ib.LID // moves at each request
	replies  chan arrival
	sent     []sent
}

func (s *script) port() (Port, error) {
	return Port{State: fabric.Active, SMLID: s.smLID, SMSL: 2, GID: ib.SubnetPrefix(0xFEC0 << 48).GID(9), PKeys: ib.PKeyTable{0x8005, 0x7FFF}}, nil
}

func (s *script) send(to ib.Route, key ib.PKeyIndex, mad [madSize]byte, _ time.Duration) error {
	if s.needsGRH && !to.Global {
		return syscall.EINVAL
	}
	s.sent = append(s.sent, sent{to, key, components(be.Uint64(mad[offMask:]))})
	if n := len(s.sent); n <= len(s.statuses) {
		s.smLID++
		if s.statuses[n-1] != silence {
			s.replies <- arrival{mad: answer(mad, s.statuses[n-1], group.MLID)}
		}
	}
	return nil
}

func answer(mad [madSize]byte, s status, mlid ib.LID) []byte {
	mad[offMethod] |= byte(methodResponse)
	be.PutUint32(mad[offTID:], 0xDEADBEEF) // the kernel's half
	be.PutUint16(mad[offStatus:], uint16(s))
	be.PutUint16(mad[offRecord+memberMLID:], uint16(mlid))
	return mad[:offRecord+memberSize]
}

func (s *script) receive(timeout time.Duration) (arrival, error) {
	select {
	case reply := <-s.replies:
		return reply, nil
	case <-time.After(timeout):
		return arrival{}, nil
	}
}

func (*script) close() {}

func scripted(t *testing.T, statuses []status, test func(*testing.T, *Client, *script)) {
	synctest.Test(t, func(t *testing.T) {
		s := &script{statuses: statuses, smLID: 1, replies: make(chan arrival, 8)}
		c := newClient(s, "test:1")
		defer func() { _ = c.Close() }()
		test(t, c, s)
	})
}

func TestJoin(t *testing.T) {
	const join, create = 0x10083, 0x173F7
	for name, c := range map[string]struct {
		statuses []status
		masks    []components
		words    string
	}{
		"exists":   {[]status{0}, []components{join}, ""},
		"missing":  {[]status{statusIncomplete, 0}, []components{join, create}, ""},
		"race":     {[]status{statusIncomplete, statusInvalid, 0}, []components{join, create, join}, ""},
		"lost":     {[]status{silence, statusBusy, 0}, []components{join, join, join}, ""},
		"no MLIDs": {[]status{statusIncomplete, statusNoResources, statusIncomplete}, []components{join, create, join}, "out of resources"},
		"busy":     {[]status{statusBusy, statusBusy, statusBusy}, []components{join, join, join}, "busy"},
		"away":     {nil, []components{join, join, join}, "does not answer"},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, c.statuses, func(t *testing.T, client *Client, s *script) {
				got, err := client.Join(t.Context(), group)
				if c.words == "" && (err != nil || got != group) || c.words != "" && (err == nil || !strings.Contains(err.Error(), c.words)) {
					t.Errorf("got %+v, %v", got, err)
				}
				if !slices.EqualFunc(s.sent, c.masks, func(s sent, mask components) bool { return s.mask == mask }) {
					t.Errorf("sent %+v, want masks %v", s.sent, c.masks)
				}
			})
		})
	}
}

func TestEachTryFindsTheSAOfAVirtualFunction(t *testing.T) {
	scripted(t, []status{silence, 0}, func(t *testing.T, c *Client, s *script) {
		s.needsGRH = true
		_, err := c.Verify(t.Context(), group)
		gid := ib.GID{0xFE, 0xC0, 8: 2, 15: 2}
		want := []sent{
			{ib.Route{LID: 1, SL: 2, Global: true, GID: gid}, 1, findMask},
			{ib.Route{LID: 2, SL: 2, Global: true, GID: gid}, 1, findMask},
		}
		if err != nil || !slices.Equal(s.sent, want) {
			t.Errorf("sent %+v, %v; want %+v", s.sent, err, want)
		}
	})
}

func TestRequestsEndWithTheirContextOrTheClient(t *testing.T) {
	scripted(t, nil, func(t *testing.T, c *Client, _ *script) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		var closed error
		var other sync.WaitGroup
		other.Go(func() { closed = c.Leave(t.Context(), group) })
		if _, err := c.Join(ctx, group); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) != time.Millisecond {
			t.Errorf("after %v: %v", time.Since(start), err)
		}
		_ = c.Close()
		other.Wait()
		if !errors.Is(closed, os.ErrClosed) {
			t.Errorf("a request cut off by Close: %v", closed)
		}
	})
}

func TestGroupSurvivesTheWire(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := ib.Group{
			MGID: ib.MGID(rapid.SliceOfN(rapid.Byte(), 16, 16).Draw(t, "MGID")),
			MLID: ib.LID(rapid.Uint16Range(0xC000, 0xFFFE).Draw(t, "MLID")),
			PKey: ib.PKey(rapid.Uint16().Draw(t, "P_Key")).Full(),
			QKey: ib.QKey(rapid.Uint32().Draw(t, "Q_Key")),
			MTU:  ib.MTUFromCode(rapid.Uint8Range(1, 5).Draw(t, "MTU")),
			Rate: ib.Rate(rapid.Uint8Max(valueMask).Draw(t, "rate")),
			SL:   ib.SL(rapid.Uint8Max(15).Draw(t, "SL")),
		}
		req := memberRequest(methodSet, createMask, want, ib.GID{})
		reply := answer(req.marshal(7), 0, want.MLID)
		rec, err := req.parseReply(reply)
		if got, _ := rec.group(); err != nil || got != want {
			t.Fatalf("got %+v, %v", got, err)
		}
		if _, err := req.parseReply(reply[:rapid.IntRange(0, len(reply)-1).Draw(t, "length")]); err == nil {
			t.Fatal("a short reply was taken")
		}
	})
}

func FuzzReply(f *testing.F) {
	member, path := memberRequest(methodGet, findMask, group, ib.GID{}), pathRequest(ib.GID{}, ib.GID{}, 1)
	f.Add(answer(member.marshal(1), 0, group.MLID))
	f.Add(answer(path.marshal(1), 0, 0)[:madSize])
	f.Add(answer(path.marshal(1), statusNoRecords, 0)[:24])
	f.Fuzz(func(t *testing.T, mad []byte) {
		_, identified := transaction(mad)
		if rec, err := member.parseReply(mad); err == nil {
			if g, err := rec.group(); !identified || err == nil && (!g.MLID.IsMulticast() || g.SL > ib.MaxSL) {
				t.Errorf("took %+v", g)
			}
		}
		if rec, err := path.parseReply(mad); err == nil {
			if p, err := rec.path(); !identified || err == nil && (!p.LID.IsUnicast() || p.SL > ib.MaxSL) {
				t.Errorf("took %+v", p)
			}
		}
	})
}
