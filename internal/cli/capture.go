package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/google/gopacket/pcapgo"

	"eoib/ctrlproto"
	"eoib/internal/capture"
)

type captureCommand struct {
	remote
	Write string `short:"w" placeholder:"FILE|-" help:"Write pcap for Wireshark to this file, or to standard output. Default: print a line a packet."`
	Count uint64 `short:"c" placeholder:"COUNT" help:"Stop after this many packets. Default: when interrupted."`
}

func (c *captureCommand) Run(ctx context.Context, t *terminal) error {
	if c.Write == "-" && isTerminal(t.stdout) {
		return errors.New("pcap is not for a terminal: pipe it, as into tshark -r -, or leave out -w")
	}
	stream, err := c.client(t).Capture(ctx)
	if err != nil {
		return err
	}
	defer stream.Close() //nolint:errcheck // it was only read
	switch c.Write {
	case "":
		pcap, feed := io.Pipe()
		defer pcap.Close() //nolint:errcheck // it never fails
		go func() { feed.CloseWithError(c.copy(ctx, feed, stream)) }()
		return capture.Print(t.stdout, pcap, ctrlproto.Describe)
	case "-":
		return c.copy(ctx, t.stdout, stream)
	}
	// Only its owner may read the file, since it holds other people's traffic.
	file, err := os.OpenFile(c.Write, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(c.copy(ctx, file, stream), file.Close())
}

// copy passes on whole packets, so that an interrupt leaves a valid file.
func (c *captureCommand) copy(ctx context.Context, to io.Writer, from io.Reader) error {
	in, err := pcapgo.NewReader(from)
	if err != nil {
		return fmt.Errorf("read the capture: %w", err)
	}
	out := pcapgo.NewWriterNanos(to)
	if err := out.WriteFileHeader(in.Snaplen(), in.LinkType()); err != nil {
		return err
	}
	for n := uint64(0); c.Count == 0 || n < c.Count; n++ {
		packet, info, err := in.ZeroCopyReadPacketData()
		if errors.Is(err, io.EOF) || ctx.Err() != nil {
			break
		}
		if err != nil {
			return fmt.Errorf("read the capture: %w", err)
		}
		if err := out.WritePacket(info, packet); err != nil {
			return err
		}
	}
	return nil
}
