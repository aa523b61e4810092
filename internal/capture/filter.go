package capture

import (
	"slices"

	"eoib/eth"
	"eoib/ib"
	"eoib/internal/largeframe"
)

// Filter narrows a stream to the packets that meet all its conditions. The zero
// Filter has none.
type Filter struct {
	Host    *Host   // only packets from or to this host
	MAC     eth.MAC // only frames from or to this MAC
	Control bool    // only packets that carry no frame
}

// maxOpenFrames is how many senders may be in mid-frame at once. It is what a
// receiver allows.
const maxOpenFrames = 256

// sieve applies a Filter to one stream. The lock of the stream's backlog guards it.
type sieve struct {
	Filter
	open []openFrame // the oldest first
}

// openFrame is a segmented frame that had the wanted MAC, and whose last segment
// is yet to come. Only a first segment shows the MACs.
type openFrame struct {
	lane
	id uint16
}

// lane is datagrams that keep their order, and so carry one frame at a time.
type lane struct {
	from, to ib.Addr
	local    ib.Addr // several QPs of a daemon may receive one multicast
	sl       ib.SL
}

func newSieve(f Filter) sieve { return sieve{f, make([]openFrame, 0, maxOpenFrames)} }

// passes judges a datagram, whose bytes are head and then payload.
func (s *sieve) passes(r *record, head, payload []byte) bool {
	if s.Host != nil && !s.Host.takesPart(r) {
		return false
	}
	var buffer [largeframe.MaxHeaderLen + eth.HeaderLen]byte
	n := copy(buffer[:], head)
	n += copy(buffer[n:], payload)
	var header largeframe.Header
	frame, isData := header.Parse(buffer[:n])
	switch {
	case s.Control && isData:
		return false
	case s.MAC != eth.MAC{}:
		return isData && s.hasMAC(lane{r.From, r.To, r.local, r.SL}, header, frame)
	}
	return true
}

func (s *sieve) hasMAC(l lane, header largeframe.Header, frame eth.Frame) bool {
	id, index, more := header.ID, header.Index, header.More
	wanted := index == 0 && len(frame) >= eth.HeaderLen && (frame.Src() == s.MAC || frame.Dst() == s.MAC)
	if i := slices.IndexFunc(s.open, func(f openFrame) bool { return f.lane == l }); i >= 0 {
		wanted = wanted || index > 0 && s.open[i].id == id
		s.open = slices.Delete(s.open, i, i+1)
	}
	if wanted && more {
		if len(s.open) == maxOpenFrames {
			s.open = slices.Delete(s.open, 0, 1)
		}
		s.open = append(s.open, openFrame{l, id})
	}
	return wanted
}
