package netfilter

import (
	"encoding/binary"
	"fmt"
	"net"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A program is a rule as the kernel's virtual machine runs it. It is what nft
// would make of the rule's text, so that nft can turn it back into that text.
type program struct {
	expressions []expr.Any
	hasFamily   bool
}

const (
	first, second = unix.NFT_REG_1, unix.NFT_REG_2 // 16 bytes each
	dynsetDelete  = 2                              // NFT_DYNSET_OP_DELETE
)

// register names the register that lies that many bytes into the first.
func register(offset uint32) uint32 {
	if offset%unix.NFT_REG_SIZE == 0 {
		return first + offset/unix.NFT_REG_SIZE
	}
	return unix.NFT_REG32_00 + offset/unix.NFT_REG32_SIZE
}

var addressFields = map[Field]struct {
	family Family
	offset uint32
}{source4: {IPv4, 12}, dest4: {IPv4, 16}, source6: {IPv6, 8}, dest6: {IPv6, 24}}

func (f Family) nfproto() byte {
	if f == IPv4 {
		return unix.NFPROTO_IPV4
	}
	return unix.NFPROTO_IPV6
}

func compileRule(r Rule) ([]expr.Any, error) {
	var p program
	for _, s := range r {
		if !p.statement(s) {
			return nil, fmt.Errorf("no encoding for statement %q", s)
		}
	}
	return p.expressions, nil
}

func (p *program) emit(e ...expr.Any) { p.expressions = append(p.expressions, e...) }

func (p *program) statement(s Statement) (known bool) {
	setPriority := &expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: first}
	switch s := s.(type) {
	case Lookup:
		p.load(s.Key...)
		p.emit(&expr.Lookup{SourceRegister: first, SetName: s.Set})
	case Dispatch:
		p.load(s.Key...)
		p.emit(lookupInto(unix.NFT_REG_VERDICT, s.Set))
	case LoadPriority:
		if p.load(s.Key...); s.Key[0] == Priority {
			// Such a map is an Interval.
			p.emit(&expr.Byteorder{SourceRegister: first, DestRegister: first, Op: expr.ByteorderHton, Len: 4, Size: 4})
		}
		p.emit(lookupInto(first, s.Set), setPriority)
	case DNAT:
		p.load(s.To.Key...)
		p.emit(lookupInto(first, s.To.Set), &expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(s.Family.nfproto()),
			RegAddrMin: first, RegProtoMin: register(uint32(s.Family.Type().size()))})
	case HashPriority:
		size := p.load(s.Of)
		p.emit(&expr.Hash{Type: expr.HashTypeJenkins, SourceRegister: first, DestRegister: first, Length: size,
			Modulus: s.Modulus, Seed: s.Seed, Offset: s.Offset}, setPriority)
	case ClearPriority:
		p.emit(&expr.Immediate{Register: first, Data: make([]byte, 4)}, setPriority)
	case HasPriority:
		p.load(Priority)
		p.compare(false, make([]byte, 4))
	case Remember:
		p.dynset(s.Key, &expr.Dynset{Operation: unix.NFT_DYNSET_OP_UPDATE, SetName: s.Set, Timeout: s.Timeout})
	case Forget:
		p.dynset(s.Key, &expr.Dynset{Operation: dynsetDelete, SetName: s.Set})
	case InPrefix:
		size := p.load(s.Field)
		p.mask(net.CIDRMask(s.Prefix.Bits(), 8*int(size)))
		p.compare(!s.Not, s.Prefix.Masked().Addr().AsSlice())
	case OnNode:
		p.emit(&expr.Fib{Register: first, ResultADDRTYPE: true, FlagDADDR: s.Dest, FlagSADDR: !s.Dest})
		p.compare(true, binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL))
	case SetLabel:
		p.emit(&expr.Immediate{Register: first, Data: labelBits(uint8(s))}, &expr.Ct{Key: expr.CtKeyLABELS, SourceRegister: true, Register: first})
	case HasLabel:
		p.emit(&expr.Ct{Key: expr.CtKeyLABELS, Register: first})
		p.mask(labelBits(uint8(s)))
		p.compare(false, make([]byte, 16))
	case Count:
		p.emit(&expr.Objref{Type: objectCounter, Name: string(s)})
	case Goto:
		p.emit(&expr.Verdict{Kind: expr.VerdictGoto, Chain: string(s)})
	case Masquerade:
		p.emit(&expr.Masq{FullyRandom: true})
	default:
		return false
	}
	return true
}

// load puts fields side by side from the first register on, and returns their size.
func (p *program) load(fields ...Field) (size uint32) {
	for _, f := range fields {
		if address, ok := addressFields[f]; ok && !p.hasFamily {
			p.hasFamily = true
			p.emit(&expr.Meta{Key: expr.MetaKeyNFPROTO, Register: first})
			p.compare(true, []byte{address.family.nfproto()})
		}
	}
	for _, f := range fields {
		to, length := register(size), uint32(4)
		switch f {
		case L4Proto:
			p.emit(&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: to})
		case Priority:
			p.emit(&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: to})
		case DestPort:
			p.emit(&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2, DestRegister: to})
		default:
			address := addressFields[f]
			length = uint32(address.family.Type().size())
			p.emit(&expr.Payload{Base: expr.PayloadBaseNetworkHeader, Offset: address.offset, Len: length, DestRegister: to})
		}
		size += length
	}
	return size
}

func (p *program) dynset(key Field, d *expr.Dynset) {
	p.load(key)
	d.SrcRegKey, d.SrcRegData = first, second
	p.emit(&expr.Meta{Key: expr.MetaKeyPRIORITY, Register: second}, d)
}

func (p *program) mask(mask []byte) {
	p.emit(&expr.Bitwise{SourceRegister: first, DestRegister: first, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))})
}

func (p *program) compare(equal bool, with []byte) {
	op := expr.CmpOpNeq
	if equal {
		op = expr.CmpOpEq
	}
	p.emit(&expr.Cmp{Op: op, Register: first, Data: with})
}

func lookupInto(register uint32, set string) *expr.Lookup {
	return &expr.Lookup{SourceRegister: first, DestRegister: register, IsDestRegSet: true, SetName: set}
}

func labelBits(bit uint8) []byte {
	var words [2]uint64
	words[bit/64%2] = 1 << (bit % 64)
	return binary.NativeEndian.AppendUint64(binary.NativeEndian.AppendUint64(nil, words[0]), words[1])
}
