package compat

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"eoib/ctrlproto"
)

func TestDataDatagrams(t *testing.T) {
	release, today := trees(t)
	keeps(t, parseFacts(release.run(t, "probe", "data")), parseFacts(today.run(t, "probe", "data")))
}

// Both trees play one script with one clock, so they must send the same bytes. The
// release's codec reads today's datagrams first, which removes what was added since.
func TestControlDatagramsThatTodaySends(t *testing.T) {
	release, today := trees(t)
	sent := release.reencode(t, today.run(t, "probe", "control"))
	keeps(t, controlFacts(t, release.run(t, "probe", "control")), controlFacts(t, sent))
}

func TestControlDatagramsThatTodayReads(t *testing.T) {
	release, today := trees(t)
	sent := release.run(t, "probe", "control")
	keeps(t, parseFacts(sent), parseFacts(release.reencode(t, today.reencode(t, sent))))
}

func TestTheScriptSendsEveryKindOfMessage(t *testing.T) {
	release, _ := trees(t)
	var kinds []byte
	for line := range strings.Lines(release.run(t, "probe", "control")) {
		if _, datagram, ok := cutDatagram(t, line); ok {
			kinds = append(kinds, datagram[kindAt])
		}
	}
	for kind := byte(1); kind <= releasedKinds; kind++ {
		if !slices.Contains(kinds, kind) {
			t.Errorf("the script sends no message of kind %d", kind)
		}
	}
}

// The release's control messages, as docs/protocol.md lays them out.
const (
	kindAt, signaturesAt, counterAt, bodyAt = 2, 3, 20, 28

	keyIDLen, signatureLen            = 4, 16
	releasedKinds, releasedOperations = 13, 4

	refusalKind, updateKind, chunkKind             = 5, 6, 8
	refusalTextAt, updateChangesAt, chunkChangesAt = 9, 8, 12 // within their bodies
)

func (tr tree) reencode(t *testing.T, transcript string) string {
	t.Helper()
	cmd := exec.Command(tr.Path("probe"), "reencode")
	cmd.Stdin = strings.NewReader(transcript)
	stdout, _ := output(t, cmd)
	return stdout
}

func cutDatagram(t *testing.T, line string) (route string, datagram []byte, ok bool) {
	t.Helper()
	if !strings.HasPrefix(line, "datagram ") {
		return "", nil, false
	}
	route, digits, _ := strings.Cut(strings.TrimSpace(line), ": ")
	datagram, err := hex.DecodeString(digits)
	check(t, err)
	return route, datagram, true
}

// controlFacts leaves out of a transcript what may change: the wording of refusals,
// new kinds of change, the counters, which a new kind of message would shift, and
// the signatures over those, which reencode has verified.
func controlFacts(t *testing.T, transcript string) facts {
	t.Helper()
	var kept strings.Builder
	for line := range strings.Lines(transcript) {
		route, datagram, ok := cutDatagram(t, line)
		if !ok {
			kept.WriteString(line)
			continue
		}
		body := datagram[bodyAt : len(datagram)-int(datagram[signaturesAt])*(keyIDLen+signatureLen)]
		switch datagram[kindAt] {
		case refusalKind:
			body = body[:refusalTextAt]
		case updateKind:
			body = withoutNewChanges(body, updateChangesAt)
		case chunkKind:
			body = withoutNewChanges(body, chunkChangesAt)
		}
		kind := strings.TrimSuffix(strings.Fields(ctrlproto.Describe(datagram))[0], ",")
		fmt.Fprintf(&kept, "%s in %s: header %x, body %x\n", kind, route, datagram[:counterAt], body)
	}
	return parseFacts(kept.String())
}

// withoutNewChanges removes the changes that the release skips from the list that ends a body.
func withoutNewChanges(body []byte, listAt int) []byte {
	const countLen, recordLengthAt, recordAt = 2, 1, 3
	var count uint16
	var kept []byte
	for rest := body[listAt+countLen:]; len(rest) > 0; {
		end := recordAt + int(binary.BigEndian.Uint16(rest[recordLengthAt:]))
		if operation := rest[0]; operation <= releasedOperations {
			count++
			kept = append(kept, rest[:end]...)
		}
		rest = rest[end:]
	}
	return slices.Concat(body[:listAt], binary.BigEndian.AppendUint16(nil, count), kept)
}
