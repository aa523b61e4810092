package eth

import (
	"bytes"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"pgregory.net/rapid"
)

func TestMACsAsPeoplePasteThem(t *testing.T) {
	for _, text := range []string{"02:4f:1a:00:9c:e1", "02-4F-1A-00-9C-E1", "024f.1a00.9ce1", "024f-1a00-9ce1", "024f1a-009ce1", " 024F1A009CE1\r"} {
		if got, err := ParseMAC(text); err != nil || got != (MAC{0x02, 0x4f, 0x1a, 0, 0x9c, 0xe1}) {
			t.Errorf("%q: %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "01:00:5e:00:00:01", "00:00:00:00:00:00", "02:4f:1a:00:9c", "0002:c903:0020:abcd"} {
		if got, err := ParseMAC(text); err == nil {
			t.Errorf("%q was read as %v", text, got)
		}
	}
}

func TestFramesAgreeWithGopacket(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		src, dst := MAC{2, 1}, MAC{2, 2}
		outer := &layers.Ethernet{SrcMAC: src[:], DstMAC: dst[:]}
		stack, next := []gopacket.SerializableLayer{outer}, &outer.EthernetType
		var vlan VLAN
		var priority Priority
		tags := rapid.IntRange(0, 3).Draw(t, "tags")
		for i := range tags {
			tag := &layers.Dot1Q{Priority: rapid.Uint8Range(0, 7).Draw(t, "priority"), VLANIdentifier: rapid.Uint16Range(0, 4095).Draw(t, "vlan")}
			*next = rapid.SampledFrom([]layers.EthernetType{layers.EthernetTypeDot1Q, layers.EthernetTypeQinQ}).Draw(t, "type")
			stack, next = append(stack, tag), &tag.Type
			if vlan == Untagged {
				vlan = VLAN(tag.VLANIdentifier)
			}
			if i == 0 {
				priority = Priority(tag.Priority)
			}
		}
		*next = layers.EthernetTypeIPv6
		buf := gopacket.NewSerializeBuffer()
		if err := gopacket.SerializeLayers(buf, gopacket.SerializeOptions{}, stack...); err != nil {
			t.Fatal(err)
		}
		f := Frame(buf.Bytes())
		payload, offset := f.Payload()
		if f.Src() != src || f.Dst() != dst || f.VLAN() != vlan || f.Priority() != priority || payload != TypeIPv6 || offset != 14+4*tags || f.Room(1500) != 1514+4*min(tags, 2) {
			t.Fatalf("%x is misread", f)
		}
		if !f[:offset-1].IsRunt() || f[:offset].IsRunt() {
			t.Fatalf("%x is whole from %d bytes", f, offset)
		}
	})
}

func FuzzFrame(f *testing.F) {
	f.Add([]byte("\x02\x00\x00\x00\x00\x01\x02\x00\x00\x00\x00\x02\x81\x00\xa0\x00\x81\x00\x00\x64\x08\x00"))
	f.Fuzz(func(t *testing.T, raw []byte) {
		if Frame(raw).IsRunt() {
			return
		}
		tagged := PushTag(slices.Concat(make([]byte, TagLen), raw), TypeVLAN, 5<<13)
		if tagged.VLAN() != Frame(raw).VLAN() {
			t.Fatalf("a priority tag hides the VLAN of %x", raw)
		}
		tagged.SetVLAN(100)
		if tagged.VLAN() != 100 || tagged.Priority() != 5 || !bytes.Equal(tagged.PopTag(), raw) {
			t.Fatalf("%x does not survive a tag", raw)
		}
	})
}

func TestAVLANSetIsTheUnionOfItsRanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ranges := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) VLANRange {
			first := VLAN(rapid.IntRange(0, 60).Draw(t, "first"))
			return VLANRange{first, first + VLAN(rapid.IntRange(0, 5).Draw(t, "more"))}
		}), 1, 20).Draw(t, "ranges")
		set, err := NewVLANSet(ranges...)
		for v := range VLAN(70) {
			if want := slices.ContainsFunc(ranges, func(r VLANRange) bool { return r.First <= v && v <= r.Last }); err != nil || set.Contains(v) != want {
				t.Fatalf("%v is wrong about %d (%v)", set, v, err)
			}
		}
	})
	for _, text := range []string{"", "4095", "5-4", "1,,2", "-1"} {
		if set, err := ParseVLANSet(text); err == nil {
			t.Errorf("%q was read as %v", text, set)
		}
	}
}

func TestAdjacentRangesAreOne(t *testing.T) {
	set, err := NewVLANSet(VLANRange{101, MaxVLAN}, VLANRange{Untagged, 100})
	if err != nil || set != AllVLANs() {
		t.Errorf("got %v, %v, want all", set, err)
	}
}

func TestAVLANSetHasABoundedNumberOfRanges(t *testing.T) {
	var ranges []VLANRange
	for v := range VLAN(MaxVLANRanges + 1) {
		ranges = append(ranges, VLANRange{2 * v, 2 * v})
	}
	if _, err := NewVLANSet(ranges[:MaxVLANRanges]...); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if _, err := NewVLANSet(ranges...); err == nil {
		t.Errorf("%d ranges were accepted", len(ranges))
	}
}

func TestSetVLANChangesOnlyTheVLAN(t *testing.T) {
	f := Frame("dddddd" + "ssssss" + "\x81\x00\xbf\xfe\x08\x00")
	f.SetVLAN(1)
	if want := "dddddd" + "ssssss" + "\x81\x00\xb0\x01\x08\x00"; string(f) != want {
		t.Errorf("got %x, want %x", f, want)
	}
}

func TestATagThatASwitchMayIgnoreNeedsTheUntaggedVLANToo(t *testing.T) {
	both, err := ParseVLANSet("untagged,100")
	if err != nil {
		t.Fatal(err)
	}
	for tags, plain := range map[string]bool{"\x81\x00\xa0\x64": true, "\x88\xa8\x00\x64": false, "\x81\x00\xa0\x00\x81\x00\x00\x64": false} {
		f := Frame("dddddd" + "ssssss" + tags + "\x08\x00")
		if OnlyVLAN(100).Admits(f) != plain || !both.Admits(f) || OnlyVLAN(Untagged).Admits(f) {
			t.Errorf("tags %x are misjudged", tags)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("untagged, 100,200 - 299")
	f.Add("024f.1a00.9ce1")
	f.Fuzz(func(t *testing.T, text string) {
		if set, err := ParseVLANSet(text); err == nil {
			if again, err := ParseVLANSet(set.String()); err != nil || again != set {
				t.Fatalf("%q is %v, which comes back as %v, %v", text, set, again, err)
			}
		}
		if mac, err := ParseMAC(text); err == nil && !mac.IsStation() {
			t.Fatalf("%q was read as %v", text, mac)
		}
	})
}
