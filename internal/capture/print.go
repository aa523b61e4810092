package capture

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/google/gopacket/pcapgo"

	"eoib/ib"
	"eoib/internal/printable"
)

// Print reads what Stream writes, and writes a line for each packet as it
// comes. describe is asked about each payload that is not EoIB data.
func Print(r io.Reader, w io.Writer, describe func(payload []byte) string) error {
	file, err := pcapgo.NewReader(r)
	if err != nil {
		return fmt.Errorf("read the capture's header: %w", err)
	}
	if file.LinkType() != linkTypeERF {
		return fmt.Errorf("read the capture: its link type is %d, not ERF (%d)", file.LinkType(), linkTypeERF)
	}
	file.SetSnaplen(snapLen) // so that the file's header cannot choose how much is allocated
	var frames frameDecoder
	for {
		data, info, err := file.ZeroCopyReadPacketData()
		if errors.Is(err, io.EOF) && info.CaptureLength == 0 {
			return nil
		} else if err != nil {
			return fmt.Errorf("read a captured packet: %w", err)
		}
		var line string
		switch rec, err := parseRecord(data); {
		case err != nil:
			line = err.Error()
		case isData(rec.Payload):
			line = rec.headline() + frames.describeData(rec.Payload)
		default:
			line = rec.headline() + describe(rec.Payload)
		}
		if _, err := fmt.Fprintln(w, info.Timestamp.Local().Format("15:04:05.000000"), printable.Escape(line)); err != nil {
			return fmt.Errorf("print the capture: %w", err)
		}
	}
}

func (r *record) headline() string {
	direction, gap := "In ", ""
	if r.sent {
		direction = "Out"
	}
	if r.lost != 0 {
		gap = fmt.Sprintf(" [%d not captured before this]", r.lost)
	}
	return fmt.Sprintf("%s %s > %s, SL %d, length %d%s: ", direction, r.describeAddr(r.From), r.describeAddr(r.To), r.SL, len(r.Payload), gap)
}

func (r *record) describeAddr(a ib.Addr) string {
	var parts []string
	switch {
	case a == unknownGroup:
		return "multicast"
	case r.Global:
		parts = append(parts, a.GID.String())
	}
	if a.LID.IsMulticast() {
		parts = append(parts, fmt.Sprintf("MLID %#x", uint16(a.LID)))
	} else if a.LID != 0 { // RoCE has none
		parts = append(parts, fmt.Sprintf("LID %d", a.LID))
	}
	if a.QPN != ib.MulticastQPN {
		parts = append(parts, fmt.Sprintf("QPN %d", a.QPN))
	}
	return strings.Join(parts, " ")
}
