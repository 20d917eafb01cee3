package netfilter

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// A batch is a transaction as netlink messages.
type batch struct {
	table    string
	messages []netlink.Message
	err      error
}

var hookNumbers = map[Hook]uint32{
	Prerouting: unix.NF_INET_PRE_ROUTING, Output: unix.NF_INET_LOCAL_OUT, Postrouting: unix.NF_INET_POST_ROUTING,
}

var kindFlags = map[SetKind]uint32{Interval: unix.NFT_SET_INTERVAL, Dynamic: unix.NFT_SET_EVAL | unix.NFT_SET_TIMEOUT}

const (
	// tableAttribute names the table in every kind of message.
	tableAttribute = unix.NFTA_TABLE_NAME
	// elementsPerMessage keeps a list of the largest elements within one attribute.
	elementsPerMessage = 128
	// typeBits is the room of each type in the number of a concatenation.
	typeBits      = 6
	objectCounter = 1 // NFT_OBJECT_COUNTER
)

func (b *batch) add(kind uint16, flags netlink.HeaderFlags, body attributes) {
	body = append(none.putText(tableAttribute, b.table), body...)
	b.messages = append(b.messages, message(unix.NFNL_SUBSYS_NFTABLES, kind, unix.NFPROTO_INET, flags, body))
}

func (b *batch) encode(tx Transaction) {
	if tx.CreateTable {
		b.add(unix.NFT_MSG_NEWTABLE, netlink.Create, none.putUint32(unix.NFTA_TABLE_FLAGS, 0))
	}
	b.elements(unix.NFT_MSG_NEWSETELEM, tx.Expect)
	for _, c := range tx.FlushChains {
		b.add(unix.NFT_MSG_DELRULE, 0, none.putText(unix.NFTA_RULE_CHAIN, c.Name))
	}
	for _, s := range tx.FlushSets {
		b.add(unix.NFT_MSG_DELSETELEM, 0, none.putText(unix.NFTA_SET_ELEM_LIST_SET, s.Name))
	}
	b.elements(unix.NFT_MSG_DELSETELEM, tx.DeleteElements)
	for _, s := range tx.DeleteSets {
		b.add(unix.NFT_MSG_DELSET, 0, none.putText(unix.NFTA_SET_NAME, s.Name))
	}
	for _, c := range tx.DeleteChains {
		b.add(unix.NFT_MSG_DELCHAIN, 0, none.putText(unix.NFTA_CHAIN_NAME, c.Name))
	}
	for _, name := range tx.AddCounters {
		b.add(unix.NFT_MSG_NEWOBJ, netlink.Create,
			none.putText(unix.NFTA_OBJ_NAME, name).putUint32(unix.NFTA_OBJ_TYPE, objectCounter).putNested(unix.NFTA_OBJ_DATA, nil))
	}
	for _, c := range tx.AddChains {
		b.add(unix.NFT_MSG_NEWCHAIN, netlink.Create, encodeChain(c))
	}
	for i, s := range tx.AddSets {
		b.add(unix.NFT_MSG_NEWSET, netlink.Create, encodeSet(s).putUint32(unix.NFTA_SET_ID, uint32(i+1)))
	}
	for _, c := range tx.AddRules {
		for _, r := range c.Rules {
			b.rule(c.Name, r)
		}
	}
	b.elements(unix.NFT_MSG_NEWSETELEM, tx.AddElements)
	if tx.DeleteTable {
		b.add(unix.NFT_MSG_DELTABLE, 0, nil)
	}
}

func encodeChain(c Chain) attributes {
	a := none.putText(unix.NFTA_CHAIN_NAME, c.Name)
	if c.Hook == "" {
		return a
	}
	hook := none.putUint32(unix.NFTA_HOOK_HOOKNUM, hookNumbers[c.Hook]).putUint32(unix.NFTA_HOOK_PRIORITY, uint32(c.Priority))
	return a.putNested(unix.NFTA_CHAIN_HOOK, hook).putText(unix.NFTA_CHAIN_TYPE, "nat")
}

func encodeSet(s Set) attributes {
	flags := kindFlags[s.Kind]
	number, size := concatenate(s.Key)
	a := none.putText(unix.NFTA_SET_NAME, s.Name).putUint32(unix.NFTA_SET_KEY_TYPE, number).putUint32(unix.NFTA_SET_KEY_LEN, size)
	hints := appendByteOrder(nil, userdata.NFTNL_UDATA_SET_KEYBYTEORDER, s.Key)
	if s.Value != nil {
		flags |= unix.NFT_SET_MAP
		if number, size = concatenate(s.Value); s.holdsVerdicts() {
			number, size = unix.NFT_DATA_VERDICT, 0
		}
		a = a.putUint32(unix.NFTA_SET_DATA_TYPE, number).putUint32(unix.NFTA_SET_DATA_LEN, size)
		hints = appendByteOrder(hints, userdata.NFTNL_UDATA_SET_DATABYTEORDER, s.Value)
	}
	return a.putUint32(unix.NFTA_SET_FLAGS, flags).put(unix.NFTA_SET_USERDATA, hints)
}

func concatenate(types []Type) (number, size uint32) {
	for _, t := range types {
		number, size = number<<typeBits|uint32(t), size+uint32(t.size())
	}
	return number, size
}

// appendByteOrder tells nft how to print a key or value. The kernel does not read it.
func appendByteOrder(hints []byte, of userdata.Type, types []Type) []byte {
	const unspecified, host, big = 0, 1, 2
	order := uint32(big)
	switch {
	case len(types) > 1 || types[0] == Verdict:
		order = unspecified
	case types[0] == Token:
		order = host
	}
	return userdata.Append(hints, of, binary.NativeEndian.AppendUint32(nil, order))
}

func (b *batch) rule(chain string, r Rule) {
	expressions, err := compileRule(r)
	var list attributes
	for _, e := range expressions {
		data, failed := expr.Marshal(unix.NFPROTO_INET, e)
		list, err = list.putNested(unix.NFTA_LIST_ELEM, data), errors.Join(err, failed)
	}
	b.err = errors.Join(b.err, err)
	b.add(unix.NFT_MSG_NEWRULE, netlink.Create|netlink.Append,
		none.putText(unix.NFTA_RULE_CHAIN, chain).putNested(unix.NFTA_RULE_EXPRESSIONS, list))
}

func (b *batch) elements(kind uint16, sets []Set) {
	for _, s := range sets {
		for chunk := range slices.Chunk(s.Elements, elementsPerMessage) {
			var list attributes
			for _, e := range chunk {
				if kind == unix.NFT_MSG_DELSETELEM {
					list = list.putNested(unix.NFTA_LIST_ELEM, encodeKey([]byte(e.Key)))
				} else {
					list = appendElement(list, s, e)
				}
			}
			b.add(kind, 0, none.putText(unix.NFTA_SET_ELEM_LIST_SET, s.Name).putNested(unix.NFTA_SET_ELEM_LIST_ELEMENTS, list))
		}
	}
}

func encodeKey(key []byte) attributes {
	return none.putNested(unix.NFTA_SET_ELEM_KEY, none.put(unix.NFTA_DATA_VALUE, key))
}

func appendElement(list attributes, s Set, e Element) attributes {
	key := []byte(e.Key)
	if s.Kind == Interval {
		key = binary.BigEndian.AppendUint32(nil, e.Key.Token()) // the kernel orders bytes, not numbers
	}
	a := encodeKey(key)
	switch {
	case s.holdsVerdicts():
		code := int32(unix.NFT_GOTO)
		verdict := none.putUint32(unix.NFTA_VERDICT_CODE, uint32(code)).putText(unix.NFTA_VERDICT_CHAIN, string(e.Value))
		a = a.putNested(unix.NFTA_SET_ELEM_DATA, none.putNested(unix.NFTA_DATA_VERDICT, verdict))
	case s.Value != nil:
		a = a.putNested(unix.NFTA_SET_ELEM_DATA, none.put(unix.NFTA_DATA_VALUE, []byte(e.Value)))
	}
	if s.Kind == Dynamic {
		// Zero would mean for ever.
		a = a.put(unix.NFTA_SET_ELEM_TIMEOUT, binary.BigEndian.AppendUint64(nil, uint64(max(1, e.Life.Milliseconds()))))
	}
	if e.Comment != "" {
		a = a.put(unix.NFTA_SET_ELEM_USERDATA, userdata.AppendString(nil, userdata.NFTNL_UDATA_SET_ELEM_COMMENT, safeComment(e.Comment)))
	}
	list = list.putNested(unix.NFTA_LIST_ELEM, a)
	if s.Kind == Interval {
		end := encodeKey(binary.BigEndian.AppendUint32(nil, e.Last.Token()+1))
		list = list.putNested(unix.NFTA_LIST_ELEM, end.putUint32(unix.NFTA_SET_ELEM_FLAGS, unix.NFT_SET_ELEM_INTERVAL_END))
	}
	return list
}
