package demo

var scenes = []scene{
	{"ClientIP affinity on a headless Service: DNS hands each client every address", headless},
	{"One client, two ports: kube-proxy keeps a separate affinity table for each", twoPorts},
	{"A cookie behind a second balancer: it holds a node, which then picks a pod afresh", twoLayers},
	{"Rooms and single pods: an Ingress can only balance", rooms},
	{"Port-forward to a Service: kubectl keeps to one pod, and ends with it", portForward},
}
