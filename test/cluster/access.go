package cluster

import (
	"context"
	"crypto/rand"
	"path/filepath"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// As returns the configuration of an existing ServiceAccount, with a real token.
func (c *Cluster) As(namespace, account string) *rest.Config {
	c.t.Helper()
	token, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(context.Background(), account,
		&authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	c.check("asking for a token of "+namespace+"/"+account, err)
	config := rest.CopyConfig(c.Config)
	config.BearerToken = token.Status.Token
	return config
}

// Account makes a ServiceAccount that has just these rights, in every namespace, and
// returns its configuration. The rights may take a moment to reach the authorizer.
func (c *Cluster) Account(name string, rules ...rbacv1.PolicyRule) *rest.Config {
	c.t.Helper()
	ctx, meta, create := context.Background(), metav1.ObjectMeta{Name: name}, metav1.CreateOptions{}
	_, err := c.Client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules}, create)
	c.check("creating ClusterRole "+name, err)
	_, err = c.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceDefault, Name: name}},
	}, create)
	c.check("creating ClusterRoleBinding "+name, err)
	_, err = c.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, create)
	c.check("creating ServiceAccount "+name, err)
	return c.As(metav1.NamespaceDefault, name)
}

// WriteKubeconfig writes a configuration to a new file and returns its path.
func (c *Cluster) WriteKubeconfig(config *rest.Config) string {
	c.t.Helper()
	path := filepath.Join(c.plane.dir, "kubeconfig-"+rand.Text())
	c.check("writing a kubeconfig", clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: config.Host, CertificateAuthorityData: config.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": {Token: config.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	}, path))
	return path
}

// AddNamespace makes a namespace, unless it exists.
func (c *Cluster) AddNamespace(name string) {
	c.t.Helper()
	_, err := c.Client.CoreV1().Namespaces().Create(context.Background(),
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		c.check("creating namespace "+name, err)
	}
}
